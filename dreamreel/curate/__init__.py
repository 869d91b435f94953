"""From datasets to datasets that train: inspect, convert, audit, retime, stitch, mix and push."""
