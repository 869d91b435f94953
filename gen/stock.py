"""The former home of `gen.cosmos.stock`."""

from gen.cosmos.stock import StockPredict

__all__ = ["StockPredict"]
