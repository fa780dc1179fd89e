"""What fleet/ray_private.py assumes of the Ray that is installed."""

import inspect
import re
from pathlib import Path

import pytest
import ray
from ray._private import auto_init_hook, node, services, worker
from ray._private.accelerators import tpu
from ray._private.resource_and_label_spec import ResourceAndLabelSpec

from fleetsearch.fleet.ray import internals
from fleetsearch.fleet.ray.local import LONGEST_FOLDER_BYTES
from tests.conftest import ROOT

pytestmark = pytest.mark.ray
PRIVATE = re.compile(r"\bray(\.\w+)*\._[a-z]|ray\.scripts|\b_system_config|\b_temp_dir")


def test_no_other_module_uses_rays_private_parts():
    files = [*(ROOT / "fleetsearch").rglob("*.py"), *(ROOT / "scripts").rglob("*.py")]
    assert [path.name for path in files if PRIVATE.search(path.read_text())] == ["internals.py"]


@pytest.mark.parametrize(
    ("user", "uses"),
    [
        (node.Node.start_head_processes, "self.start_api_server("),
        (node.Node.start_head_processes, "self.start_monitor("),
        (node.Node.start_ray_processes, "self.start_log_monitor("),
        (node.Node.__init__, "%Y-%m-%d_%H-%M-%S_%f"),
        (services.start_raylet, "start_ray_process("),
        (services.start_raylet, "RAYLET_EXECUTABLE,"),
        (services.start_raylet, "--dashboard_agent_command="),
        (services.start_raylet, "utils.get_dashboard_dependency_error()"),
        (services.get_node_ip_address, "ray_constants.ENABLE_RAY_CLUSTER"),
        (ResourceAndLabelSpec, ".get_current_node_accelerator_type()"),
        (auto_init_hook.auto_init_ray, "enable_auto_connect"),
        (worker.init, "utils.set_sigterm_handler("),
        (worker.init, "RAY_JOB_CONFIG_JSON_ENV_VAR"),
        (worker.shutdown, "allow_graceful=True"),
        (worker._maybe_modify_runtime_env, "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"),
        (worker.print_worker_logs, "_worker_logs_enabled"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_ray_still_goes_through_what_is_replaced(user, uses):
    assert uses in inspect.getsource(user)


def test_only_the_dashboard_asks_which_cloud_this_is():
    root = Path(ray.__file__).parent
    folders = "_private", "_common", "dashboard", "util", "scripts"
    callers = {
        path.name
        for folder in folders
        for path in (root / folder).rglob("*.py")
        if re.search(rb"get_cluster_config_to_report\(|from_metadata_requests\(", path.read_bytes())
    }
    assert callers == {"usage_lib.py", "usage_stats_head.py"}


def test_detection_asks_nobody_about_a_tpu(monkeypatch):
    monkeypatch.setattr(tpu, "requests", None)
    monkeypatch.delenv("TPU_ACCELERATOR_TYPE", raising=False)
    monkeypatch.setattr(tpu.TPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 4)
    with internals.guarded_detection():
        spec = ResourceAndLabelSpec(num_gpus=0).resolve(False, "127.0.0.1")
    assert spec.resources["TPU"] == 4
    with pytest.raises(AttributeError, match="NoneType"):
        ResourceAndLabelSpec(num_gpus=0).resolve(False, "127.0.0.1")


def test_the_longest_folder_leaves_room_for_rays_sockets():
    session = "/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"
    ray._private.utils.validate_socket_filepath("/" * LONGEST_FOLDER_BYTES + session)


def test_rays_records_are_found(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    assert internals.launcher_record("a") == tmp_path / "ray/cluster-a.state"
    (tmp_path / "ray").mkdir(exist_ok=True)
    (tmp_path / "ray/ray_current_cluster").write_text("head:1")
    assert internals.started_address() == "head:1"
    internals.forget_started_address()
    assert internals.started_address() is None
