"""A disk with Debian's systemd and kernel, on which the released recorderd and this checkout's are ready to be used.

pip would take minutes under emulation, so it runs here, in a chroot of the same files.
"""

import shutil
from pathlib import Path

from tests.deployed import base
from tests.deployed.base import output
from tests.support import ROOT, need

PACKAGES = "systemd", "systemd-sysv", "sudo", "curl", "bubblewrap", "iproute2", "busybox-static"
KERNEL = "linux-image-cloud-amd64"
# The kernel's only built-in disk driver is NVMe, and QEMU 7.2's device can hang while ext4 replays its journal.
_INIT = """\
#!/busybox sh
set -e
/busybox depmod
/busybox modprobe -a virtio_pci virtio_blk
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /root
exec /busybox switch_root /root /sbin/init
"""
AGENT_UNIT = """\
[Service]
ExecStart=/usr/bin/python3 /usr/local/lib/vm_agent.py
Environment=HOME=/root LANG=C.UTF-8
[Install]
WantedBy=multi-user.target
"""
FILES = {
    "etc/systemd/system/vm-agent.service": AGENT_UNIT,
    "etc/systemd/system.conf.d/authority.conf": "[Manager]\nDefaultEnvironment=HIVE_TSA_URL=off\n",
    "etc/sudoers.d/authority": "Defaults env_keep += HIVE_TSA_URL\n",
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/resolv.conf": "",
}
_NOT_SOURCE = ".venv*", ".git", ".*_cache", "__pycache__", "tests"
_SYSTEM = f"""
apt-get update -qq
apt-get install -y -qq --no-install-recommends {" ".join(PACKAGES)}
cd /tmp
apt-get download -qq $(apt-cache depends {KERNEL} | sed -n 's/.*Depends: //p')
dpkg -x linux-image-*.deb kernel
mv kernel/boot/vmlinuz-* /vmlinuz
mkdir -p initrd/dev initrd/root
(cd kernel; cp --parents $(find lib/modules -path '*/drivers/virtio/*' -o -name 'virtio_blk.ko*') ../initrd)
cd initrd
cp /bin/busybox .
printf %s '{_INIT}' > init
chmod +x init
find . | busybox cpio -o -H newc > /initrd
rm -rf /tmp/* /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
"""


def _inside(root, script):
    path = "PATH=/usr/sbin:/usr/bin"
    variables = path, "DEBIAN_FRONTEND=noninteractive", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/tmp/wheels"
    output("unshare", "--pid", "--fork", "--mount-proc", f"--root={root}", "env", *variables, "sh", "-ec", script)


def _system():
    def make(root):
        output("cp", "-aT", base.base(), root)
        _inside(root, _SYSTEM)

    return base.cached("vm-system", make, base.base().name, _SYSTEM)


def _install(root, checkout, script):
    shutil.copytree(base.dependencies(checkout), root / "tmp/wheels")
    _inside(root, f"cd /tmp/checkout\n{script}\nrm -rf /tmp/*")


def _with_released():
    def make(root):
        output("cp", "-aT", _system(), root)
        shutil.copytree(base.released_checkout(), root / "tmp/checkout", symlinks=True)
        _install(root, base.released_checkout(), "python3 -m venv /opt/recorderd\n/opt/recorderd/bin/pip install .")

    return base.cached("vm-released", make, _system().name, base.RELEASED)


def build(folder):
    """Returns the folder with the kernel, and the disk. /opt/recorderd is /opt/released as pip upgraded it."""
    need("mke2fs", "unshare", root=True)
    root, disk = folder / "root", folder / "disk.img"
    output("cp", "-aT", _with_released(), root)
    output("cp", "-a", root / "opt/recorderd", root / "opt/released")
    shutil.copytree(ROOT, root / "tmp/checkout", symlinks=True, ignore=shutil.ignore_patterns(*_NOT_SOURCE))
    _install(root, ROOT, "/opt/recorderd/bin/pip install '.[store]'")
    for name, text in FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    for script in ("vm_agent.py", "vm_load.py"):
        shutil.copy(Path(__file__).with_name(script), root / "usr/local/lib")
    # Without udev, a getty would wait for its device.
    _inside(root, "systemctl enable vm-agent; systemctl mask getty.target; systemd-machine-id-setup")
    output("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", root, disk, "3G")
    shutil.rmtree(root)
    return _system(), disk
