"""The cluster files against their schemas. Nothing here starts a cloud machine."""

import json
import re
import shlex
from importlib import metadata
from pathlib import Path

import jsonschema
import kubernetes_validate
import typer
import yaml

from oop_workflows.cli import build_app

INFRA = Path(__file__).parents[1] / "infra"
SERVICE_ACCOUNT, RAY_JOB = yaml.safe_load_all((INFRA / "rayjob.yaml").read_text())
DOCKERFILE = (INFRA / "Dockerfile").read_text()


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
        assert node["node_config"]["ImageId"]  # Ray's default is an Ubuntu 18.04, and only some regions have one.


def test_the_image_has_the_system_library_that_rasterio_needs():
    assert re.search(r"apt-get install .* libexpat1 ", DOCKERFILE.rpartition("FROM ")[2])


def test_policy_is_valid_iam():
    from moto.iam.policy_validation import IAMPolicyDocumentValidator

    IAMPolicyDocumentValidator(text := (INFRA / "s3-policy.json").read_text()).validate()
    assert not re.search(r'"(s3:)?\*"', text)


def test_ray_job_runs_a_real_command_on_the_ray_that_we_install():
    _, name, *arguments = shlex.split(RAY_JOB["spec"]["entrypoint"])
    command = typer.main.get_command(build_app()).commands[name]
    assert command.make_context(name, arguments).params["executor"] == "ray"
    assert RAY_JOB["spec"]["backoffLimit"] > 0
    assert f"ARG RAY_VERSION={RAY_JOB['spec']['rayClusterSpec']['rayVersion']}\n" in DOCKERFILE


def test_ray_jobs_pods_and_their_service_account_match_the_kubernetes_schema():
    """Strictly, since Kubernetes drops a misspelt field in silence."""
    cluster = RAY_JOB["spec"]["rayClusterSpec"]
    pods = [group["template"]["spec"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    for resource in [SERVICE_ACCOUNT, *({"apiVersion": "v1", "kind": "Pod", "spec": pod} for pod in pods)]:
        kubernetes_validate.validate({"metadata": {"name": "oop"}} | resource, "1.33", strict=True)
    assert {pod["serviceAccountName"] for pod in pods} == {SERVICE_ACCOUNT["metadata"]["name"]}


def test_ray_up_mounts_its_token_in_the_home_of_the_images_user_and_logs_in_to_its_registry():
    user, home = re.search(r"useradd .* (\w+) \\", DOCKERFILE)[1], re.search(r"^ENV HOME=(\S+)", DOCKERFILE, re.M)[1]
    assert home == f"/home/{user}"
    cluster = yaml.safe_load((INFRA / "aws-cluster.yaml").read_text())
    (login,) = map(shlex.split, cluster["initialization_commands"])
    assert login[-1] == cluster["docker"]["image"].partition("/")[0] and cluster["provider"]["region"] in login


def test_the_documented_kms_options_reach_each_upload(s3):
    import s3fs

    from oop_dist.storage import Storage
    from oop_workflows.cli.options import storage_options

    page = (INFRA.parent / "docs" / "clusters.md").read_text("utf-8")
    storage = Storage(s3.options | storage_options(re.findall(r"--storage-option (\S*s3_additional_kwargs\S*)", page)))
    storage.write(f"{s3.url}/written", b"a")
    assert storage.create(f"{s3.url}/created", b"a") and storage.read(f"{s3.url}/created") == b"a"
    files, bucket = s3fs.S3FileSystem(**s3.options), s3.url.removeprefix("s3://")
    replies = [files.call_s3("head_object", Bucket=bucket, Key=key) for key in ("written", "created")]
    assert [(reply["ServerSideEncryption"], reply["SSEKMSKeyId"]) for reply in replies] == [("aws:kms", "KEY_ARN")] * 2
