"""Real servers on free loopback ports, for root and for ordinary users."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import psycopg
import redis

HOST = "127.0.0.1"


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.1)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def certify(folder, name=f"IP:{HOST}"):
    """Writes server.pem and server.key for that name, and returns the certificate of their authority."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    authority = "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign"
    own = "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
    for words in (authority, f"{own} -addext subjectAltName={name} -addext basicConstraints=CA:FALSE"):
        subprocess.run([*new.split(), *words.split()], cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


def tls_for(folder):
    """For a server in this process, after `certify`."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context


class Server:
    """Stopped and started again, it keeps its port."""

    stop_signal = signal.SIGTERM
    account = {}
    environment = None

    def __init__(self, folder, host=HOST):
        self.folder, self.host, self.port, self._process = folder, host, free_port(), None

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=output, stderr=output, env=self.environment, **self.account
            )
        wait_until(lambda: self._process.poll() is not None or self.answers(), type(self).__name__)
        assert self._process.poll() is None, log.read_text()

    def revive(self):
        if self._process.poll() is not None:
            self.start()

    def stop(self, signal_number=None):
        if self._process:
            self._process.send_signal(signal_number or self.stop_signal)
            self._process.wait()


class Redis(Server):
    @property
    def url(self):
        return f"redis://{self.host}:{self.port}/0"

    def client(self):
        return redis.Redis.from_url(self.url)

    def command(self):
        program = shutil.which("redis-server")
        assert program, "The tests need redis-server on the PATH; `make test` installs it."
        return [program, "--bind", self.host, "--port", str(self.port), "--save", "", "--protected-mode", "no"]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0


class PostgreSQL(Server):
    stop_signal = signal.SIGINT  # does not wait for clients

    def __init__(self, folder):
        super().__init__(folder)
        self.password = secrets.token_hex(8)
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = ["--username=opverify", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        command = [self._program("initdb"), *options, "--no-sync", "data"]
        made = subprocess.run(command, cwd=folder, capture_output=True, text=True, **self.account)
        assert made.returncode == 0, made.stderr

    def url(self, database):
        return f"postgresql://opverify:{self.password}@{HOST}:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def command(self):
        # The time zone is not UTC, so that code which assumes so fails.
        settings = [f"listen_addresses={HOST}", "unix_socket_directories=", "fsync=off", "timezone=Asia/Kolkata"]
        return [self._program("postgres"), "-D", "data", "-p", str(self.port), *(f"--{s}" for s in settings)]

    def answers(self):
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    @staticmethod
    def _program(name):
        debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))
        program = debian[-1] if debian else shutil.which(name)
        assert program, f"The tests need PostgreSQL's {name}; `make test` installs it."
        return program


class PgBouncer(Server):
    """In transaction mode, with one session that all of its clients share."""

    def __init__(self, folder, behind):
        super().__init__(folder)
        self.behind, self.account = behind, behind.account
        folder.chmod(0o755)
        (folder / "users").write_text(f'"opverify" "{behind.password}"\n')
        own = f"listen_addr={HOST}\nlisten_port={self.port}\nunix_socket_dir=\nauth_file=users\nauth_type=scram-sha-256"
        pool = "pool_mode=transaction\ndefault_pool_size=1"
        (folder / "pool.ini").write_text(f"[databases]\n*=host={HOST} port={behind.port}\n[pgbouncer]\n{own}\n{pool}\n")

    def new_database(self):
        return self.behind.new_database().replace(f":{self.behind.port}/", f":{self.port}/")

    def command(self):
        return [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "pool.ini"]

    answers = Redis.answers


class Nginx(Server):
    """A TLS proxy with the given `location` block."""

    def __init__(self, folder, location):
        super().__init__(folder)
        self.ca, self.url = certify(folder), f"https://{HOST}:{self.port}"
        scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        tls = f"listen {HOST}:{self.port} ssl; ssl_certificate server.pem; ssl_certificate_key server.key;"
        http = f"access_log off; {scratch} server {{ {tls}\n{location} }}"
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ {http} }}"
        )

    def command(self):
        return [shutil.which("nginx") or "/usr/sbin/nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    answers = Redis.answers


class Minio(Server):
    """S3, with the empty bucket "lab". A client needs the `variables`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.endpoint, secret = f"http://{HOST}:{self.port}", secrets.token_hex(8)
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder)}
        self.environment = {"MINIO_ROOT_USER": "opverify", "MINIO_ROOT_PASSWORD": secret, **quiet}
        self.variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "opverify",
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        (folder / "data" / "lab").mkdir(parents=True)

    def command(self):
        program = shutil.which("minio") or shutil.which("minio", path=Path(sys.executable).parent)
        assert program, "The tests need minio on the PATH; `make test` installs it."
        return [program, "server", "--quiet", "--address", f"{HOST}:{self.port}", "data"]

    def answers(self):
        return Redis.answers(self) and httpx.get(f"{self.endpoint}/minio/health/cluster").is_success


@contextmanager
def running(kind, under=None, **where):
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="opverify-test-", dir=under) as folder:
        server = kind(Path(folder), **where)
        try:
            server.start()
            yield server
        finally:
            server.stop()
