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


def is_storage_error(error: Exception) -> bool:
    """Whether a disk, a server or the network failed. Remote file systems let their clients' own errors through."""
    client = type(error).__module__.partition(".")[0]
    return isinstance(error, OSError) or client.startswith(("aio", "botocore", "httpx", "huggingface_hub"))


def first_line(error: object) -> str:
    """Of a library's message, to quote within one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")
