"""A device host on a network of its own, which is cut in the middle of a run."""

import subprocess

from tests.support.devices import Device, device_host
from tests.support.lab import op_suite, running_lab
from tests.support.namespaces import in_namespaces, system
from tests.support.servers import Redis, running, wait_until

LAB, DEVICE = "10.0.0.1", "10.0.0.2"  # they exist only in the test's namespaces
CASES = 100


def test_a_device_without_tensorflow_completes_a_run_across_a_partition(tmp_path):
    in_namespaces(across_a_partition, tmp_path)


def across_a_partition(folder):
    on_the_device_host = connect_a_host()
    with running(Redis, host=LAB) as redis, running_lab(folder, broker_url=redis.url, lease_seconds=4) as lab:
        server = lab.serve("--host", LAB, "--workers", "1")
        system(on_the_device_host, "mount", "-t", "tmpfs", "hidden", lab.home)
        program = [*on_the_device_host.split(), *device_host(folder / "device-host")]
        device = Device(lab, folder / "far", "far", program=program)
        device.make("slow")
        run_id = lab.submit(op_suite(CASES, "mnn"), device="far")
        wait_until(lambda: lab.progress(run_id)["done"], "the first results")

        system("ip route add blackhole", DEVICE)  # nothing is refused: the device just hears no more
        server.wait_for("far stopped answering")
        wait_until(lambda: "silent" in str(lab.progress(run_id)["waiting"]), "the run to say why it waits")
        assert lab.progress(run_id)["done"] < CASES
        system("ip route del blackhole", DEVICE)

        results = [(result["case"], result["verdict"]) for result in lab.results(run_id)]
        assert results == [(f"neg-{number}", "pass") for number in range(CASES)]
        assert "Traceback" not in server.output + device.worker.output


def connect_a_host():
    """The words that run a command on it."""
    host = subprocess.Popen(["unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep 600"], stdout=subprocess.PIPE)
    host.stdout.readline()
    there = f"nsenter --target {host.pid} --net --mount"
    system("ip link set lo up")
    system("ip link add lab type veth peer name device netns", host.pid)
    for prefix, link, address in (("", "lab", LAB), (there, "device", DEVICE)):
        system(f"{prefix} ip address add {address}/24 dev {link}")
        system(f"{prefix} ip link set {link} up")
    return there
