"""The errors that users are meant to read."""


class SentbankError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class DamagedError(SentbankError):
    """A stored file is missing, or is not the one that the manifest describes."""

    def __init__(self, url: str, problem: str) -> None:
        super().__init__(url, problem)
        self.url = url
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.url} {self.problem}. Run `sentbank verify` on the bank to see how to repair it."
