"""Runs the script against the server as its reader will."""

import json
import os
import re
import sys

import anyio

from chaos.config.settings import Settings
from chaos.repro.driver import ReplayDriver
from chaos.repro.local_paths import with_public_model
from chaos.repro.script import BY_FINGERPRINT, Sign, script_for
from chaos.store.bundle import Bundle


class Proof:
    def __init__(self, driver: ReplayDriver, bundle: Bundle, settings: Settings) -> None:
        self._driver = driver
        self._bundle = bundle
        self._settings = settings
        self._status, self._output = 0, ""

    async def works(self, sign: Sign, tries: int) -> bool:
        driver, is_lethal = self._driver, self._bundle.is_lethal
        while tries:
            is_fresh = driver.is_fresh
            was_lost = await driver.watch(lambda: self._run(sign))
            if self._status != 1 or (is_lethal and not was_lost):
                # Another run would meet a server that this one has used.
                tries = 0 if is_lethal and is_fresh else tries - 1
            elif is_fresh or not is_lethal:
                return True
        return False

    async def sign_of_answers(self) -> Sign | None:
        """The very answers that the server gives now, if it always gives them."""
        await self._driver.watch(lambda: self._run(BY_FINGERPRINT))
        prints = re.findall(r"^Fingerprint: (\w+)$", self._output, re.MULTILINE)
        is_steady = self._status == 0 and len(prints) > 1 and len(set(prints)) == 1
        return BY_FINGERPRINT._replace(expected=prints[0]) if is_steady else None

    async def _run(self, sign: Sign) -> None:
        settings, endpoint = self._settings, self._settings.endpoint
        argv = [sys.executable, "-I", "-", endpoint.url]
        if sign.needs_log:
            argv.append(settings.options.server_log or str(self._driver.log_copy))
        headers = {name.title(): value for name, value in self._driver.api.headers.items()}
        env = os.environ | {"REPRO_HEADERS": json.dumps(headers)}
        env |= {"SSL_CERT_FILE": endpoint.ca_file} if endpoint.ca_file else {}
        env |= {"REPRO_INSECURE": "1"} if endpoint.insecure else {}
        text = settings.redactor.code(script_for(with_public_model(self._bundle), sign))
        source = text.encode(errors="backslashreplace")
        done = await anyio.run_process(argv, input=source, check=False, env=env)
        self._status, self._output = done.returncode, done.stdout.decode(errors="replace")
