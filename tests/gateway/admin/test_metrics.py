import subprocess
import sys


def test_a_gateway_that_nobody_scrapes_does_not_load_the_library_of_prometheus():
    program = "import sys, lobes_gateway.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "lobes_gateway.admin.metrics" in loaded
    assert "prometheus_client" not in loaded
