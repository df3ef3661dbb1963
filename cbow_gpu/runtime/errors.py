"""Exception classes for expected failures. Each message states the cause and the fix; the CLI prints it verbatim."""


class CbowError(Exception):
    """An error caused by the input, the options or the environment, as opposed to a bug."""


class OptionError(CbowError, ValueError):
    """An option is out of range, has no effect, or is incompatible with another option."""


class UnknownWordError(CbowError, KeyError):
    """A key is not in the vocabulary."""

    __str__ = Exception.__str__  # KeyError would quote the message


class Interrupted(KeyboardInterrupt):
    """Training was stopped by `signal`, and its state was saved to `checkpoint`."""

    def __init__(self, signal: int, output: str, checkpoint: str) -> None:
        super().__init__(f"Stopped. The training state is saved in {checkpoint}.")
        self.signal, self.output, self.checkpoint = signal, output, checkpoint

    def __reduce__(self) -> tuple[type, tuple[int, str, str]]:
        return Interrupted, (self.signal, self.output, self.checkpoint)


def make_missing_extra_error(message_prefix: str, package: str, extra: str) -> CbowError:
    commands = f'pip install {package}, or in the project directory, pip install ".[{extra}]"'
    return CbowError(f"{message_prefix} {package}, which is not installed. Run: {commands}")
