"""dreamreel turns a few hundred real robot demonstrations into many long synthetic ones."""

__version__ = "0.1.0"
