"""An OpenID Connect issuer on loopback, with tokens signed by PyJWT."""

import itertools
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from .tls import Identity

AUDIENCE = "moorline"
_key_ids = itertools.count()


class Key:
    def __init__(self, algorithm: str = "ES256"):
        self.algorithm, self.id = algorithm, f"key-{next(_key_ids)}"
        curves = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1}
        self.private: Any
        if algorithm in curves:
            self.private = ec.generate_private_key(curves[algorithm]())
        elif algorithm == "EdDSA":
            self.private = ed25519.Ed25519PrivateKey.generate()
        else:
            self.private = rsa.generate_private_key(65537, 2048)

    def jwk(self) -> dict[str, Any]:
        public = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self.private.public_key(), as_dict=True)
        return {**public, "kid": self.id}


class Issuer:
    """It publishes `keys`, and answers 503 while it `is_down`. `requests` has the path of each request."""

    def __init__(self, identity: Identity | None = None):
        self.keys, self.is_down = [Key()], False
        self.requests: list[str] = []
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                status, body = answer(self.path)
                self.send_response(status)
                self.send_header("Content-Length", str(len(encoded := json.dumps(body).encode())))
                self.end_headers()
                self.wfile.write(encoded)

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.cert, identity.key)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def flag(self, **settings: Any) -> str:
        """Has a broker trust it, under the name `corp`."""
        return f"--oidc-issuer={json.dumps({'name': 'corp', 'issuer': self.url, 'audience': AUDIENCE, **settings})}"

    def token(self, key: Key | None = None, lasts: float = 600, headers: Any = None, **claims: Any) -> str:
        key = key or self.keys[0]
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "till-7", "exp": time.time() + lasts, **claims}
        return jwt.encode(claims, key.private, key.algorithm, {"kid": key.id, **(headers or {})})

    def _answer(self, path: str) -> tuple[int, Any]:
        self.requests.append(path)
        if self.is_down:
            return 503, {}
        if path == "/.well-known/openid-configuration":
            return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        return 200, {"keys": [key.jwk() for key in self.keys]}
