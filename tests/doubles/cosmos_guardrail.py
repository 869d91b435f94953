"""Stands in for NVIDIA's guardrail beside the tests' random weights. It notes its calls, and blocks one word."""


class CosmosSafetyChecker:
    def __init__(self):
        self.calls, self.blocks_video = [], False

    def to(self, device=None, dtype=None):
        self.calls.append("move")

    def check_text_safety(self, prompt):
        self.calls.append("text")
        return "forbidden" not in prompt

    def check_video_safety(self, frames):
        self.calls.append("video")
        return None if self.blocks_video else frames
