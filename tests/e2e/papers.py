"""Certificates from an authority that is not tutti's."""

import ssl
import subprocess

LOCAL = "DNS:localhost,IP:127.0.0.1"


class Papers:
    """A root, an issuer under it, and servers' certificates: NAME.crt, NAME.key and NAME.chain."""

    def __init__(self, folder):
        self.dir = folder
        self.issue("root", None, "basicConstraints=critical,CA:TRUE")
        self.issue("issuer", "root", "basicConstraints=critical,CA:TRUE")
        for name, hosts in ("good", LOCAL), ("renewed", LOCAL), ("misnamed", "DNS:other.test"):
            self.issue(name, "issuer", f"subjectAltName={hosts}")
        self.issue("stranger", None, f"subjectAltName={LOCAL}")
        self.issue("expired", None, f"subjectAltName={LOCAL}")
        self.openssl("x509 -in expired.crt -key expired.key -days 0 -out expired.chain")
        self.openssl("pkey -in good.key -aes128 -passout pass:secret -out encrypted.key")
        self.openssl("genpkey -algorithm ed25519 -out edwards.key")
        lines = (folder / "good.chain").read_text().splitlines(keepends=True)
        (folder / "damaged.chain").write_text("".join(lines[:-4] + lines[-3:]))

    def __getitem__(self, name):
        return str(self.dir / name)

    def openssl(self, words):
        subprocess.run(["openssl", *words.split()], cwd=self.dir, check=True, capture_output=True)

    def issue(self, name, issuer, extension):
        signer = f"-CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
        usage = "keyCertSign" if "CA:TRUE" in extension else "digitalSignature"
        self.openssl(
            f"req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
            f"-subj /CN={name} -keyout {name}.key -out {name}.crt {signer} -addext {extension} "
            f"-addext keyUsage={usage} -addext subjectKeyIdentifier=hash "
            f"-addext authorityKeyIdentifier=keyid"
        )
        parts = [(self.dir / f"{part}.crt").read_text() for part in (name, issuer) if part]
        (self.dir / f"{name}.chain").write_text("".join(parts))

    def identity(self, name):
        return {"cert_file": self[f"{name}.chain"], "key_file": self[f"{name}.key"]}

    def client(self):
        return ssl.create_default_context(cafile=self["root.crt"])

    def secure(self, engine, name="good", host="localhost"):
        """Makes an engine's new connections TLS, and returns its entry under `instances`."""
        engine.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        engine.tls.load_cert_chain(*self.identity(name).values())
        engine.names = set()
        engine.tls.sni_callback = lambda _, asked, __: engine.names.add(asked)

        def accept():
            plain, peer = engine.server.socket.accept()
            return engine.tls.wrap_socket(plain, True, do_handshake_on_connect=False), peer

        engine.server.get_request = accept
        return {"url": f"https://{host}:{engine.port}", "ca_file": self["root.crt"]}
