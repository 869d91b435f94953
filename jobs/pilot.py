#!/usr/bin/env python
"""Two short rollouts to look at. Usage: ray job submit jobs/pilot.py [key=value ...]"""

import sys

from dreamreel.cli import main

if __name__ == "__main__":
    main(["run", "pilot", *sys.argv[1:]])
