"""KubeRay's CRD schemas are in no package, so its own fields are listed here, and the rest goes to real parsers."""

import json

import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.serve.config import AutoscalingConfig
from ray.serve.schema import ServeDeploySchema

from tests.deploy.support import load, parse_ray_start

RAY_JOB, CRON_JOB, SERVICE = map(load, ["rayjob.yaml", "raycronjob.yaml", "rayservice.yaml"])
JOB_CLUSTER = RAY_JOB["spec"]["rayClusterSpec"]
SERVICE_CLUSTER = SERVICE["spec"]["rayClusterConfig"]
SERVE_CONFIG = yaml.safe_load(SERVICE["spec"]["serveConfigV2"])
each_cluster = pytest.mark.parametrize("cluster", [JOB_CLUSTER, SERVICE_CLUSTER], ids=["job", "service"])


def only(**fields):
    return {"type": "object", "properties": fields, "additionalProperties": False}


# The fields that the manifests use, as KubeRay 1.7's ray-operator/apis/ray/v1 names them. Look there before adding one.
TEXT, COUNT, FLAG = {"type": "string"}, {"type": "integer", "minimum": 0}, {"type": "boolean"}
GROUP = {"rayStartParams": {"type": "object", "additionalProperties": TEXT}, "template": {"type": "object"}}
CLUSTER = only(
    rayVersion=TEXT,
    authOptions=only(mode={"enum": ["token", "disabled"]}),
    enableInTreeAutoscaling=FLAG,
    autoscalerOptions=only(version={"enum": ["v1", "v2"]}, idleTimeoutSeconds=COUNT),
    headGroupSpec=only(**GROUP),
    workerGroupSpecs={
        "type": "array",
        "items": only(groupName=TEXT, replicas=COUNT, minReplicas=COUNT, maxReplicas=COUNT, **GROUP),
    },
)
JOB = only(
    entrypoint=TEXT,
    backoffLimit=COUNT,
    activeDeadlineSeconds=COUNT,
    shutdownAfterJobFinishes=FLAG,
    ttlSecondsAfterFinished=COUNT,
    rayClusterSpec=CLUSTER,
)
SPECS = {
    "RayJob": JOB,
    "RayCronJob": only(schedule=TEXT, timeZone=TEXT, jobTemplate=JOB),
    "RayService": only(excludeHeadPodFromServeSvc=FLAG, serveConfigV2=TEXT, rayClusterConfig=CLUSTER),
}


def groups(cluster):
    return [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]


def container(group):
    return group["template"]["spec"]["containers"][0]


def variables(group):
    return {variable["name"]: variable for variable in container(group).get("env", [])}


def node_types(cluster):
    """The groups as Ray's autoscaler reads them."""
    resource = {"metadata": {"name": "sentbank", "namespace": "default"}, "spec": cluster}
    return _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"]


def validate_pods(templates):
    items = [{"apiVersion": "v1", "kind": "Pod", **template} for template in templates]
    kubernetes_validate.validate({"apiVersion": "v1", "kind": "PodList", "items": items}, "1.33", strict=True)


@pytest.mark.parametrize("manifest", [RAY_JOB, CRON_JOB, SERVICE], ids=lambda manifest: manifest["kind"])
def test_manifests_use_only_known_kuberay_fields(manifest):
    schema = only(apiVersion={"const": "ray.io/v1"}, kind=TEXT, metadata=only(name=TEXT), spec=SPECS[manifest["kind"]])
    jsonschema.validate(manifest, schema)


def test_the_cron_job_runs_on_the_same_cluster_as_the_job():
    template = CRON_JOB["spec"]["jobTemplate"]
    assert template["rayClusterSpec"] == JOB_CLUSTER
    assert template["entrypoint"] == RAY_JOB["spec"]["entrypoint"]


def test_a_nightly_run_ends_before_the_next():
    template = CRON_JOB["spec"]["jobTemplate"]
    assert CRON_JOB["spec"]["schedule"].split()[2:] == ["*", "*", "*"]
    assert template["activeDeadlineSeconds"] * (1 + template.get("backoffLimit", 0)) < 24 * 3600
    assert template["shutdownAfterJobFinishes"]


def test_pod_templates_fit_the_schemas_of_kubernetes():
    validate_pods(group["template"] for group in groups(JOB_CLUSTER) + groups(SERVICE_CLUSTER))


def test_those_schemas_refuse_an_unknown_field():
    with pytest.raises(kubernetes_validate.ValidationError, match="limitz"):
        validate_pods([{"spec": {"containers": [{"name": "head", "resources": {"limitz": {}}}]}}])


@each_cluster
def test_clusters_need_a_token_and_run_this_ray_without_root(cluster):
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    assert all(group["template"]["spec"]["securityContext"]["runAsNonRoot"] for group in groups(cluster))


@each_cluster
def test_ray_start_takes_the_parameters(cluster):
    head, *_ = [
        parse_ray_start(
            f"--{name}" if value == "true" else f"--{name}={value}" for name, value in group["rayStartParams"].items()
        )
        for group in groups(cluster)
    ]
    assert head["num_cpus"] == 0
    assert head["disable_usage_stats"]


@each_cluster
def test_the_autoscaler_finds_a_cpu_group_and_an_empty_spot_gpu_group(cluster):
    assert cluster["enableInTreeAutoscaling"]
    types = node_types(cluster)
    assert "GPU" not in types["cpu"]["resources"]
    assert types["cpu"]["min_workers"] < types["cpu"]["max_workers"]
    assert types["gpu-spot"]["resources"]["GPU"] == 1
    assert types["gpu-spot"]["min_workers"] == 0 < types["gpu-spot"]["max_workers"]
    assert "spot" in cluster["workerGroupSpecs"][1]["template"]["spec"]["nodeSelector"].values()


def test_the_driver_is_told_the_groups_that_the_autoscaler_has():
    told = json.loads(variables(JOB_CLUSTER["headGroupSpec"])["SENTBANK_NODE_GROUPS"]["value"])
    assert [(group["nodes"], group["cpus"], group.get("gpus", 0)) for group in told] == [
        (kind["max_workers"], kind["resources"]["CPU"], kind["resources"].get("GPU", 0))
        for kind in node_types(JOB_CLUSTER).values()
        if kind["max_workers"]
    ]


def test_the_recipe_is_mounted_where_the_entrypoint_reads_it():
    head = JOB_CLUSTER["headGroupSpec"]
    [mount], [volume] = container(head)["volumeMounts"], head["template"]["spec"]["volumes"]
    assert mount["name"] == volume["name"]
    assert RAY_JOB["spec"]["entrypoint"] == f"sentbank run {mount['mountPath']}/recipe.yaml"


def test_serve_takes_every_field_of_its_configuration():
    config = ServeDeploySchema.model_validate(SERVE_CONFIG)
    # Serve drops unknown fields without a word.
    assert config.model_dump(exclude_unset=True) == SERVE_CONFIG
    assert (config.http_options.host, config.http_options.port) == ("0.0.0.0", 8000)
    scaling = config.applications[0].deployments[0].autoscaling_config
    assert AutoscalingConfig(**scaling).model_dump(include=set(scaling)) == scaling


def test_every_replica_fits_in_the_cpu_group():
    """Otherwise the autoscaler would rent GPUs for the CPUs beside them."""
    cpu = node_types(SERVICE_CLUSTER)["cpu"]
    scaling = SERVE_CONFIG["applications"][0]["deployments"][0]["autoscaling_config"]
    assert scaling["max_replicas"] <= cpu["max_workers"] * cpu["resources"]["CPU"]


def test_every_pod_of_the_service_has_the_token_of_its_callers():
    for group in groups(SERVICE_CLUSTER):
        assert "secretKeyRef" in variables(group)["SENTBANK_TOKEN"]["valueFrom"]
