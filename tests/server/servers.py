"""Starts `cushare serve` in a process of its own, and talks plain HTTP to it. Nothing here leaves loopback."""

import contextlib
import http.client
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = Path(os.environ["CUSHARE_TEST_FOLDERS"])
# The wheel's server, unless the variable names the binary.
PROGRAM = shlex.split(os.environ.get("CUSHARE_TEST_SERVER", "")) or [sys.executable, "-m", "cushare"]
PATIENCE = 60

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
QUERY = "When does my train leave?"
TEXTS = [
    "How do I bake bread?",
    "The next train departs at noon.",
    "Ünïcode, and CAPITALS: 東京 🚆",
    "Rail fares rose.",
]
TOO_LONG = "far too long " * 200


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


class Server:
    def __init__(self, process, log):
        self.process = process
        self._log = log

        def address():
            assert process.poll() is None, self.log
            return re.search(r"running on (http://(\S+):(\d+))\n", self.log)

        self.url, self.host, port = wait_until(address).groups()
        self.port = int(port)

    @property
    def log(self):
        return self._log.read_text()

    def exchange(self, method, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response, response.read()

    def get(self, path, headers=None):
        response, body = self.exchange("GET", path, headers=headers)
        return response.status, json.loads(body)

    def post(self, path, body, headers=None):
        encoded = json.dumps(body) if isinstance(body, dict | list) else body
        response, answer = self.exchange("POST", path, encoded, headers)
        return response.status, json.loads(answer)

    def answer(self, path, **fields):
        status, answer = self.post(path, fields)
        assert status == 200, answer
        return answer

    def connect(self):
        return socket.create_connection((self.host, self.port), PATIENCE)

    def begin_post(self, path, body, unsent=0):
        """Gives the socket of a request that has been sent, but for its last `unsent` bytes."""
        encoded = json.dumps(body).encode()
        connection = self.connect()
        head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(encoded)}\r\n\r\n"
        connection.sendall(head.encode() + encoded[: len(encoded) - unsent])
        return connection

    def metric(self, name, **labels):
        """The sum of the lines that have these labels."""
        families = text_string_to_metric_families(self.exchange("GET", "/metrics")[1].decode())
        lines = [line for family in families for line in family.samples if line.name == f"cushare_{name}"]
        return sum(line.value for line in lines if labels.items() <= line.labels.items())

    def is_idle(self):
        return self.metric("http_inputs") == self.metric("http_memory_bytes") == self.metric("waiting") == 0

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def mib(self, field):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) / 1024


@contextlib.contextmanager
def serving(*flags, program=PROGRAM, **variables):
    command = [*program, "serve", "--port", "0", *map(str, flags)]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=os.environ | variables, stdin=subprocess.PIPE, stdout=log, stderr=log) as process,
    ):
        try:
            yield Server(process, Path(log.name))
        finally:
            process.kill()
