import pytest

from chaos.core.options import taken_by


def test_locusts_options_keep_their_meaning(driver):
    argv = (
        "--headless -u 3 -r 2 -t 1m --host http://localhost:1 --stop-timeout 4 --csv x StreamUser"
    )
    options, parsed, locusts_own = driver.parse(argv.split())
    assert not locusts_own & {row.name for row in taken_by("locust")}
    assert (options.users, options.duration, options.url) == (3, "60s", "http://localhost:1")
    assert (parsed["spawn_rate"], parsed["user_classes"]) == (2, ["StreamUser"])
    assert (options.rate, options.header) == (None, [])


def test_the_server_and_the_web_ui_default_to_loopback(driver):
    options, parsed, _ = driver.parse([])
    assert (options.url, parsed["web_host"]) == ("http://127.0.0.1:8000", "127.0.0.1")


def test_our_options_arrive_typed(driver):
    argv = "--seed 0 --pid 7 --rate 0.5 --strict --header a:1 --header b:2 --metrics-port 0"
    options = driver.parse(argv.split())[0]
    assert (options.seed, options.pid, options.rate, options.metrics_port) == (0, 7, 0.5, 0)
    assert (options.strict, options.header) == (True, ["a:1", "b:2"])


def test_the_web_ui_can_set_only_what_its_form_shows(driver):
    posted = {"scenario": "other.toml", "pid": "7", "api_key_env": "HOME", "model": "m", "seed": ""}
    options = driver.parse(["--seed", "3"], posted)[0]
    assert (options.scenario, options.pid, options.api_key_env) == (None, None, None)
    assert (options.model, options.seed) == ("m", None)


@pytest.mark.parametrize(
    ("argv", "message"),
    [(["--seed", "1.5"], "--seed: '1.5' is not a whole"), (["--model", "\udcff"], "not UTF-8")],
    ids=["seed", "bytes"],
)
def test_a_bad_option_is_a_usage_error(driver, argv, message):
    with pytest.raises(AssertionError, match=f"UsageError: .*{message}"):
        driver.parse(argv)
