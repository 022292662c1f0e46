"""Runs under the shipped IAM policy, on a server that answers as AWS does. MinIO and Moto alone are more lenient."""

import contextlib
import json
import threading
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from oop_dist.errors import RefusedError
from oop_dist.storage import Storage
from oop_workflows import read_proposals, status
from tests import kit
from tests.conftest import new_bucket

POLICY = (Path(__file__).parents[3] / "infra/s3-policy.json").read_text()
ACTIONS = {"GET": "s3:GetObject", "HEAD": "s3:GetObject", "PUT": "s3:PutObject", "DELETE": "s3:DeleteObject"}
DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class Aws:
    """Moto behind a policy. A missing key is "not found" only to those who may list it, and else "forbidden"."""

    def __init__(self):
        self.moto, self.statements, self.unreadable, self.hides_missing_keys = create_backend_app("s3"), None, "", False

    def __call__(self, environment, respond):
        request = Request(environment)
        bucket, _, key = request.path[1:].partition("/")
        if self.statements is None:
            return self.moto(environment, respond)
        if key:
            is_allowed = key != self.unreadable and self.allows(ACTIONS[request.method], f"{bucket}/{key}")
        else:
            is_allowed = self.allows("s3:ListBucket", bucket, request.args.get("prefix", ""))
        reply = Response.from_app(self.moto, environment) if is_allowed else Response(DENIED, 403)
        if reply.status_code == 404 and (self.hides_missing_keys or not self.allows("s3:ListBucket", bucket, key)):
            reply = Response(DENIED, 403)
        return reply(environment, respond)

    def allows(self, action, resource, prefix=""):
        def listed(value):
            return [value] if isinstance(value, str) else value

        return any(
            action in listed(statement["Action"])
            and any(fnmatchcase(f"arn:aws:s3:::{resource}", pattern) for pattern in listed(statement["Resource"]))
            and all(fnmatchcase(prefix, test["s3:prefix"]) for test in statement.get("Condition", {}).values())
            for statement in self.statements
        )


@pytest.fixture
def account():
    """The server, a bucket with five photos under the policy, and storage for it."""
    with contextlib.ExitStack() as running:
        server = make_server("127.0.0.1", 0, aws := Aws(), threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        running.callback(server.shutdown)
        bucket = new_bucket(f"http://127.0.0.1:{server.server_port}")
        storage, name = Storage(bucket.options, patience=0), bucket.url.removeprefix("s3://")
        for file, content in kit.shades(5).items():
            storage.write(f"{bucket.url}/photos/{file}", content)
        aws.statements = json.loads(POLICY.replace("INPUT_BUCKET", name).replace("OUTPUT_BUCKET", name))["Statement"]
        yield aws, bucket, storage


@pytest.mark.parametrize("hides_missing_keys", [False, True])
def test_a_run_starts_resumes_and_is_read(account, hides_missing_keys):
    aws, bucket, storage = account
    aws.hides_missing_keys, output = hides_missing_keys, f"{bucket.url}/proposals"
    for options, computed in [({}, 5), ({}, 0), ({"overwrite": True}, 5)]:
        outcome = kit.run(f"{bucket.url}/photos", output, storage=storage, **options)
        assert outcome.state.complete and outcome.computed == computed
    assert status(output, storage_options=bucket.options).done == 5
    found = read_proposals(output, storage_options=bucket.options)
    assert {image_id: proposals.scores[0] for image_id, proposals in found.items()} == kit.expected(5)


def test_a_real_refusal_is_not_taken_for_a_missing_file(account):
    aws, bucket, storage = account
    aws.unreadable = "photos/001.png"
    for key in (aws.unreadable, "elsewhere", "elsewhere/missing.png"):
        for operation in (storage.stat, storage.read_if_present):
            with pytest.raises(RefusedError):
                operation(f"{bucket.url}/{key}")
