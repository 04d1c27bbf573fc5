"""Certificates made with the openssl command, and the flags and contexts that use them."""

import itertools
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

_NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
_serials = itertools.count(1)


@dataclass
class Identity:
    cert: Path
    key: Path


def _openssl(*arguments: str | Path, given: bytes = b"") -> bytes:
    return subprocess.run(["openssl", *arguments], input=given, capture_output=True, check=True).stdout


class Authority:
    """A new certificate authority, which keeps its files and those that it issues in `folder`."""

    def __init__(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self.cert, self._key = folder / "ca.crt", folder / "ca.key"
        subject = ["-subj", f"/CN=authority {next(_serials)}", "-addext", "keyUsage=keyCertSign"]
        _openssl("req", "-x509", *_NEW_KEY, *subject, "-keyout", self._key, "-out", self.cert)

    def issue(self, common_name: str, names: str = "DNS:localhost,IP:127.0.0.1", expired: bool = False) -> Identity:
        """Good for a server with these alternative names, and for a client."""
        serial = next(_serials)
        issued = Identity(self._folder / f"{serial}.crt", self._folder / f"{serial}.key")
        subject = ["-subj", f"/CN={common_name}", "-addext", f"subjectAltName={names}"]
        request = _openssl("req", "-new", *_NEW_KEY, *subject, "-keyout", issued.key)
        terms = ["-days", "-1" if expired else "30", "-set_serial", str(serial), "-copy_extensions", "copy"]
        _openssl("x509", "-req", "-CA", self.cert, "-CAkey", self._key, *terms, "-out", issued.cert, given=request)
        return issued

    def context(self, identity: Identity | None = None) -> ssl.SSLContext:
        """For a client that trusts this authority, and shows `identity` if it has one."""
        context = ssl.create_default_context(cafile=self.cert)
        if identity:
            context.load_cert_chain(identity.cert, identity.key)
        return context


def tls_flags(identity: Identity, client_ca: Path | None = None) -> list[str | Path]:
    """Serves AMQP and HTTP over TLS on free ports."""
    flags: list[str | Path] = ["--tls-cert", identity.cert, "--tls-key", identity.key]
    flags += ["--amqps", "127.0.0.1:0", "--https", "127.0.0.1:0"]
    return [*flags, "--tls-client-ca", client_ca] if client_ca else flags
