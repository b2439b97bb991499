"""Running the installed commands as real processes."""

import subprocess
import sys
import time
from pathlib import Path

from safetensors.numpy import load_file


def line(program, *words, **flags):
    flagged = (f"--{name}={value}" for name, value in flags.items())
    script = program if isinstance(program, Path) else Path(sys.executable).with_name(program)
    return [sys.executable, "-P", str(script), *map(str, words), *flagged]


def run(program, *words, **flags):
    return subprocess.run(
        line(program, *words, **flags), capture_output=True, text=True, timeout=600
    )


class Process:
    """A command in the background, with its output in a file."""

    def __init__(self, log, command):
        self.log, self.seen = log, 0
        with log.open("w") as output:
            self.popen = subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent)

    @property
    def output(self):
        return self.log.read_text()

    def wait(self, seconds=240):
        return self.popen.wait(seconds)

    def wait_for(self, *texts, seconds=240):
        """Wait for each text in turn, after the last one that was waited for."""
        deadline = time.monotonic() + seconds
        for text in texts:
            while True:
                ended = self.popen.poll() is not None
                if (found := self.output.find(text, self.seen)) >= 0:
                    self.seen = found + len(text)
                    break
                assert not ended and time.monotonic() < deadline, f"No '{text}' in:\n{self.output}"
                time.sleep(0.02)


def model_bytes(out, name="model.safetensors"):
    return {key: value.tobytes() for key, value in load_file(out / name).items()}
