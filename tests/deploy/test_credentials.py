import re

import pytest

from tests.deploy.support import DEPLOY

NAME = r"\w*(?:token|password|secret|(?:access|api)_?key(?:_id)?)"
WRITTEN_OUT = re.compile(
    rf"""
      \b{NAME}["']? [ ]* (?:=|:[ ]) [ ]* [^\s{{]    # A variable, option or key with a value. A mapping is a reference.
    | name:[ ]{NAME} ,? \s+ value:                  # A container's variable that lacks `valueFrom`.
    | --password[ ] | kind:[ ]Secret | ://[^/\s]+@  # An argument, a whole Secret, a URL with a user.
    | AKIA\w{{16}} | hf_[a-z0-9]{{30}} | [0-9a-f]{{32}} | PRIVATE[ ]KEY
    """,
    re.IGNORECASE | re.VERBOSE,
)


@pytest.mark.parametrize("path", sorted(DEPLOY.iterdir()), ids=lambda path: path.name)
def test_no_credential_is_written_out(path):
    assert not WRITTEN_OUT.findall(path.read_text())


@pytest.mark.parametrize(
    "text",
    [
        "ENV HF_TOKEN=abc",
        'export RAY_AUTH_TOKEN="$token"',
        "- name: AWS_SECRET_ACCESS_KEY\n  value: abc",
        "env: [{name: SENTBANK_TOKEN, value: abc}]",
        "aws_access_key_id: abc",
        "docker login --password abc",
        "bank: s3://user:abc@bucket/bank",
    ],
)
def test_a_credential_would_be_noticed(text):
    assert WRITTEN_OUT.search(text)
