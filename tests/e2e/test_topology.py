"""Layout from files. tests/unit/test_layout_files.c has the details."""

from pathlib import Path

MACHINE = str(Path(__file__).parent.parent / "fixtures/topology/nvswitch.xml")
TABLE = """\
     GPU0 GPU1 GPU2 GPU3
GPU0  X   NV2  SYS  SYS
GPU1 NV2   X   SYS  SYS
GPU2 SYS  SYS   X   NV2
GPU3 SYS  SYS  NV2   X
"""


def test_a_job_gets_the_nodes_that_the_file_numbers(tutti):
    site = {"hosts": {"n": {"topology": MACHINE}}, "jobs": [{"name": "all", "cpus": 4, "gpus": 4}]}
    [job] = tutti.json("sim", tutti.write("site.yaml", site))["jobs"]
    assert job["members"][0]["numa_nodes"] == [0, 8]


def test_a_table_beside_xml_gives_the_links(tutti):
    tutti.write("topo.txt", TABLE)
    site = tutti.write(
        "site.yaml", {"hosts": {"n": {"topology": MACHINE, "gpu_topology": "topo.txt"}}}
    )
    values = tutti.json("devices", "--cluster", site)[3]["values"]
    assert (values["gpu_links"], values["device_numa_node"]) == ("SYS SYS NV2 X", 8)

    tutti.write("topo.txt", "GPU0\nGPU0 X\n")
    done = tutti("validate", site)
    assert done.returncode == 2
    assert "name files of one machine" in done.stderr


def test_applying_again_reads_the_network_anew(cluster, tutti):
    def racks():
        return {row["name"]: row["values"].get("rack") for row in tutti.json("hosts")}

    cluster.up()
    [name] = racks()
    tutti.write("topology.conf", "Include leaves.conf\n")
    tutti.write("leaves.conf", f"SwitchName=s1 Nodes={name},absent\n")
    config = tutti.write("next.yaml", {"topology_files": "topology.conf"})
    assert tutti.json("apply", config)["applied"]
    assert racks() == {name: "s1"}

    tutti.write("leaves.conf", f"SwitchName=s2 Nodes={name}\n")
    assert tutti.json("apply", config)["sections"] == ["topology_files"]
    assert racks() == {name: "s2"}
    assert tutti.json("apply", "--revision", "1")["applied"]
    assert racks()[name] is None
