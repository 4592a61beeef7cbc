import pytest

from asrkit.runtime import _memory
from asrkit.runtime._memory import Memory, available_host_bytes, memory_limits


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Lay out control groups, and return the limits other than the host's."""
    monkeypatch.setattr(_memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_memory, "_CGROUPS", tmp_path)

    def lay_out(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        host, *containers = memory_limits()
        assert host.owner == "host" and 0 < host.used < host.limit
        return containers

    return lay_out


def test_a_system_without_control_groups(groups):
    assert groups({}) == []


def test_a_parent_groups_limit_counts_and_its_file_cache_does_not(groups):
    files = {"membership": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": 1000}
    files |= {"job/memory.current": 900, "job/memory.stat": "anon 600\nactive_file 100\ninactive_file 200"}
    assert groups(files) == [Memory("container", 600, 1000)]
    assert available_host_bytes() == 400


def test_a_version_1_container_sees_its_own_group_at_the_root(groups):
    files = {"membership": "5:cpu:/docker/a\n4:memory:/docker/a", "memory/memory.limit_in_bytes": 1000}
    files |= {"memory/memory.usage_in_bytes": 900, "memory/memory.stat": "total_inactive_file 400"}
    assert groups(files) == [Memory("container", 500, 1000)]
    assert groups({"memory/memory.limit_in_bytes": 2**63 - 4096}) == []
