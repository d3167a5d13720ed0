"""The demonstration that scripts/try runs: two replicas behind keln, and one of them killed.

Usage: demo.py KELN LLAMA_SERVER MODEL_FILE TOKENIZER_FOLDER
"""

import itertools
import json
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

MODEL = "smollm2-135m"
QUESTION = "Why is the sky blue?"
ANSWER_TOKENS = 57  # An odd cap, by which a replica's slot shows that it holds our request.
KILL_AFTER_TOKENS = 12
START_SECONDS_MAX = 120

# A proxy from the environment could not reach loopback.
open_url = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


class Server:
    """A process that logs to a file, and is ready once its health page answers."""

    def __init__(self, name: str, command: list[str], health_url: str, folder: Path) -> None:
        self.name = name
        self.command = command
        self.health_url = health_url
        self.log = folder / f"{name}.log"

    def start(self, cleanup: ExitStack) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        cleanup.callback(self.kill)
        deadline = time.monotonic() + START_SECONDS_MAX
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), open_url(self.health_url, timeout=1):
                return
            time.sleep(0.1)
        sys.exit(f"{self.name} did not start:\n{self.log.read_text()[-2000:]}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Replica(Server):
    def __init__(self, name: str, llama_server: str, model: str, port: int, folder: Path) -> None:
        self.url = f"http://127.0.0.1:{port}"
        command = [llama_server, "--model", model, "--alias", MODEL, "--port", str(port)]
        command += ["--host", "127.0.0.1", "--offline", "--no-ui", "--metrics"]
        command += ["--threads", "1", "--ctx-size", "8192", "--parallel", "2"]
        super().__init__(name, command, f"{self.url}/health", folder)

    def is_answering(self) -> bool:
        with open_url(f"{self.url}/slots") as reply:
            slots = json.load(reply)
        return any(
            slot["is_processing"] and slot["params"]["max_tokens"] == ANSWER_TOKENS
            for slot in slots
        )


def main(program: str, llama_server: str, model: str, tokenizer: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="keln-try-")))
        ports = free_ports()
        port, admin_port = next(ports), next(ports)
        replicas = [Replica(f"replica-{x}", llama_server, model, next(ports), folder) for x in "ab"]
        config = folder / "keln.toml"
        config.write_text(configuration(port, admin_port, tokenizer, replicas))

        def keln(*arguments: str) -> list[str]:
            return [program, *arguments, "--config", str(config)]

        say("Starting two llama.cpp replicas, and keln in front of them")
        run(keln("workspace", "create", "demo"))
        run(keln("workspace", "credit", "demo", "5"))
        key = run(keln("key", "create", "demo")).strip()
        gateway = Server("keln", keln("serve"), f"http://127.0.0.1:{admin_port}/readyz", folder)
        for server in [*replicas, gateway]:
            server.start(cleanup)

        url = f"http://127.0.0.1:{port}"
        show_failover(url, key, replicas)
        say("Each request was charged once")
        print(run(keln("usage", "demo")))
        for replica in replicas:
            if replica.process.poll() is not None:
                say(f"Restarting {replica.name}")
                replica.start(cleanup)

        show_directions(url, key, shlex.join(keln("routes")))
        gateway.process.wait()
        sys.exit(f"keln stopped:\n{gateway.log.read_text()[-2000:]}")


def stop(*_: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.exit(0)


def show_failover(url: str, key: str, replicas: list[Replica]) -> None:
    say(QUESTION)
    undisturbed = "".join(echo(piece) for piece in ask(url, key))
    print("\n")

    say("Again, and this time the replica that answers gets kill -9")
    pieces = ask(url, key)
    disturbed = "".join(echo(piece) for piece in itertools.islice(pieces, KILL_AFTER_TOKENS))
    victim = next(filter(Replica.is_answering, replicas), None)
    if victim is not None:
        victim.kill()
        echo(f" \033[1;31m[{victim.name} killed]\033[0m")
    disturbed += "".join(echo(piece) for piece in pieces)
    print("\n")

    if victim is None:
        say("The answer was over before its replica could be killed")
    elif disturbed == undisturbed:
        say("The client saw one unbroken stream, and word for word the same answer")
    else:
        say("The client saw one unbroken stream. The other replica chose other words.")


def show_directions(url: str, key: str, routes_command: str) -> None:
    body = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": "Hello!"}]})
    say("keln is serving. Ctrl-C stops everything.")
    print(
        f"""
  Base URL   {url}/v1
  API key    {key}
  Model      {MODEL}
  Dashboard  {url}/dashboard
  Routes     {routes_command}

  curl {url}/v1/chat/completions \\
    -H 'Authorization: Bearer {key}' \\
    -d '{body}'
""",
        flush=True,
    )


def ask(url: str, key: str) -> Iterator[str]:
    body = {
        "model": MODEL,
        "messages": [{"role": "user", "content": QUESTION}],
        "temperature": 0,
        "max_tokens": ANSWER_TOKENS,
        "stream": True,
    }
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    data = json.dumps(body).encode()
    with open_url(urllib.request.Request(f"{url}/v1/chat/completions", data, headers)) as reply:
        for line in reply:
            chunk: Any = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            if "error" in chunk:
                sys.exit(f"\nThe stream failed: {chunk['error']['message']}")
            for choice in chunk.get("choices", []):
                if text := choice["delta"].get("content"):
                    yield text


def configuration(port: int, admin_port: int, tokenizer: str, replicas: list[Replica]) -> str:
    routes = "".join(
        f'\n[[models.routes]]\nname = "{replica.name}"\nurl = "{replica.url}/v1"\n'
        for replica in replicas
    )
    return f"""\
listen = "127.0.0.1:{port}"
admin_listen = "127.0.0.1:{admin_port}"

[[models]]
id = "{MODEL}"
context_length = 4096
price = {{ input = "0.30", cached = "0.03", output = "1.20" }}
tokenizer = {json.dumps(tokenizer, ensure_ascii=False)}
{routes}"""


def free_ports() -> Iterator[int]:
    for port in range(8080, 8180):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


def run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def say(text: str) -> None:
    print(f"\033[1m==> {text}\033[0m", flush=True)


def echo(text: str) -> str:
    print(text, end="", flush=True)
    return text


if __name__ == "__main__":
    main(*sys.argv[1:])
