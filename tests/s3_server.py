"""An S3 server on loopback."""

import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import s3fs
from moto.server import ThreadedMotoServer


@contextmanager
def s3_bucket(endpoint: str) -> Iterator[str]:
    """Point this process, and those that it starts, at a server on loopback. Yields the URL of a new bucket."""
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    with mock.patch.dict(os.environ, environment):
        s3fs.S3FileSystem.clear_instance_cache()
        bucket = f"bucket-{uuid.uuid4().hex[:12]}"
        s3fs.S3FileSystem().mkdir(bucket)
        try:
            yield f"s3://{bucket}"
        finally:
            s3fs.S3FileSystem.clear_instance_cache()


@contextmanager
def s3_server() -> Iterator[str]:
    """Run moto's server and yield the URL of an empty bucket. A Ray that was started earlier does not know of it."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        with s3_bucket(f"http://127.0.0.1:{server.get_host_and_port()[1]}") as url:
            yield url
    finally:
        server.stop()
