"""What Ray would do by itself. No cluster is started or joined."""

import os
import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import Mock, patch

from tests.support.running import need
from turnscope.experiments.load.workers import join_cluster

# What Ray's own code adds to a job, once it believes that `uv run` started us.
ASKING = """
from ray._private import worker
from ray._private.runtime_env import uv_runtime_env_hook as uv
uv._get_uv_run_cmdline = lambda: ["uv", "run", "turnscope"]
print(worker._maybe_modify_runtime_env(None, False))
"""


def test_ray_is_not_sent_the_working_folder_under_uv_run(tmp_path):
    need(find_spec("ray"), "Ray is not installed")
    with patch.dict(sys.modules, ray=Mock()), patch.dict(os.environ):
        join_cluster("auto")
        variables = dict(os.environ)
    added = subprocess.check_output([sys.executable, "-c", ASKING], env=variables, cwd=tmp_path, text=True)
    assert (added.strip(), variables["RAY_USAGE_STATS_ENABLED"]) == ("None", "0")
