#!/usr/bin/env python
"""The whole job: 1,440 entries of up to 5 chunks. Usage: ray job submit jobs/full.py [key=value ...]"""

import sys

from dreamreel.cli import main

if __name__ == "__main__":
    main(["run", "full", *sys.argv[1:]])
