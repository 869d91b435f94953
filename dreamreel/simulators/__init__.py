"""Simulators, which play actions to find out whether they solve a task, and which make new scenes.

A simulator is a Python file that runs in a process of its own, under the user's Python. docs/extending.md says what it
must define. `serve.py` and the two `*_simulator.py` files run in that process, and the others in ours.
"""
