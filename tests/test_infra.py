"""The cluster files against their schemas. Nothing here starts a cloud machine."""

import json
import os
import re
import shlex
from importlib import metadata
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

from oop_workflows.cli import build_app

INFRA = Path(__file__).parents[1] / "infra"
RAY_JOB = yaml.safe_load((INFRA / "rayjob.yaml").read_text())


def test_aws_cluster_matches_rays_schema():
    cluster = yaml.safe_load((INFRA / "aws-cluster.yaml").read_text())
    schema = metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    jsonschema.validate(cluster, json.loads(schema.read_text()))
    markets = {
        name: "InstanceMarketOptions" in node["node_config"] for name, node in cluster["available_node_types"].items()
    }
    assert markets == {cluster["head_node_type"]: False, "spot": True}


def test_aws_nodes_match_the_ec2_api():
    import botocore.session
    import botocore.validate

    request = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in yaml.safe_load((INFRA / "aws-cluster.yaml").read_text())["available_node_types"].values():
        botocore.validate.validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)
        assert node["node_config"]["InstanceType"] in request.members["InstanceType"].enum


def test_policy_is_valid_iam():
    from moto.iam.policy_validation import IAMPolicyDocumentValidator

    IAMPolicyDocumentValidator(text := (INFRA / "s3-policy.json").read_text()).validate()
    assert not re.search(r'"(s3:)?\*"', text)


def test_ray_job_runs_a_real_command_on_the_ray_that_we_install():
    _, name, *arguments = shlex.split(RAY_JOB["spec"]["entrypoint"])
    command = typer.main.get_command(build_app()).commands[name]
    assert command.make_context(name, arguments).params["executor"] == "ray"
    assert RAY_JOB["spec"]["backoffLimit"] > 0
    assert RAY_JOB["spec"]["rayClusterSpec"]["rayVersion"].split(".")[:2] == metadata.version("ray").split(".")[:2]


@pytest.mark.skipif("RAYJOB_CRD" not in os.environ, reason="set RAYJOB_CRD to KubeRay's ray.io_rayjobs.yaml")
def test_ray_job_matches_kuberays_schema():
    def strict(schema):
        """Kubernetes drops unknown fields in silence, so a misspelt one must fail here."""
        for child in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
            strict(child)
        if "properties" in schema:
            schema["additionalProperties"] = False
        return schema

    versions = yaml.safe_load(Path(os.environ["RAYJOB_CRD"]).read_text())["spec"]["versions"]
    (schema,) = (version["schema"]["openAPIV3Schema"] for version in versions if version["name"] == "v1")
    jsonschema.Draft4Validator(strict(schema)).validate(RAY_JOB)
