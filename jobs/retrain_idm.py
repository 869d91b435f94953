#!/usr/bin/env python
"""An IDM for your own schema. Usage: ray job submit jobs/retrain_idm.py [key=value ...]"""

import sys

from dreamreel.cli import main

if __name__ == "__main__":
    main(["idm", "train", *sys.argv[1:]])
