import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from drillyard.core.errors import Refused, TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import compose
from drillyard.sandbox.compose import compose_file
from drillyard.sandbox.compose.compose_file import parse_env_file
from drillyard.sandbox.image import Image


def service(body, **variables):
    return compose.parse(f"services: {{main: {{image: base, {body}}}}}", variables)["main"]


def test_a_file_overrides_the_defaults_as_a_second_compose_file_does():
    main = {"build": {"context": "."}, "command": ["sleep", "1"], "environment": {"A": "1", "B": "2"}, "tmpfs": ["/a"]}
    text = "services: {main: {build: {dockerfile: sub/File}, environment: [B=3], tmpfs: /b}}"
    merged = compose.parse(text, {}, {"services": {"main": main}})["main"]
    assert (merged.build.context, merged.build.dockerfile, merged.command) == (".", "sub/File", ("sleep", "1"))
    assert merged.environment == {"A": "1", "B": "3"}
    assert [mount.target for mount in merged.mounts] == ["/a", "/b"]
    assert compose.parse("", {}, {"services": {"main": main}})["main"].environment == {"A": "1", "B": "2"}


def test_tags_and_name_servers():
    found = service("command: !override [a], user: !override b, tmpfs: !reset [/a], dns: 192.0.2.1")
    assert (found.command, found.user, found.mounts, str(found.dns[0])) == (("a",), "b", (), "192.0.2.1")


def test_values_stay_as_they_were_written():
    found = service("environment: {A: no, B: 1.10, C: 22:22, D: 010, E: , F: }", E="given")
    assert found.environment == {"A": "no", "B": "1.10", "C": "22:22", "D": "010", "E": "given"}


def test_sizes_and_durations():
    found = service("deploy: {resources: {limits: {memory: 1.5G, cpus: '0.5'}}}, healthcheck: {interval: 1m30s}")
    assert (found.memory_mb, found.cpus, found.healthcheck.interval_s) == (1536, 0.5, 90)
    assert service("mem_limit: 104857600").memory_mb == 100


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$SET/${SET}x", "a/ax"),
        ("${BLANK:-b}${BLANK-c}${UNSET-d}", "bd"),
        ("${UNSET:-${SET:+e}}${BLANK:+f}", "e"),
        ("$$SET $${SET} $1 $", "$SET ${SET} $1 $"),
    ],
)
def test_variables(text, value):
    assert compose_file.interpolate(text, {"SET": "a", "BLANK": ""}) == value


@settings(derandomize=True)
@given(st.text("${}:-A"))
def test_a_value_that_was_filled_in_or_escaped_is_not_read_again(text):
    assert compose_file.interpolate("${A}", {"A": text}) == text
    assert compose_file.interpolate(text.replace("$", "$$"), {"A": "x"}) == text


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("privileged: true", "`privileged`"),
        ("devices: [/dev/kvm]", "`devices`"),
        ("cap_add: [CHOWN, SYS_ADMIN]", "SYS_ADMIN"),
        ("network_mode: host", "network_mode: host"),
        ("a_future_key: 1", "`a_future_key`"),
        ("volumes: ['/srv/data:/data']", "/srv/data"),
        ("volumes: ['./a/../../b:/data']", "outside"),
        ("build: {context: .., ssh: [default]}", "build.ssh"),
        ("platform: windows/amd64", "platform"),
    ],
)
async def test_what_a_sandbox_cannot_give_loads_and_is_refused_by_name(body, named):
    services = {"main": service(body)}
    with pytest.raises(Refused, match=named):
        await compose.build(services, {}, SandboxSettings(), main="main", timeout_s=60)


def test_harmless_keys_are_not_refused():
    assert not service("privileged: false, ports: ['80:80'], tty: true, x-note: a, cap_add: [NET_RAW]").refusals


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("services: [", "cannot be read"),
        ("services: {a: {}}", "neither an `image` nor a `build`"),
        ("services: {a: {image: '${X:?set it}'}}", "X is not set"),
        ("services: {a: {image: b, depends_on: [c]}}", "'c', which is not a service"),
        ("services: {a: {image: b, depends_on: [a]}}", "depend on each other"),
        ("services: {a: {image: b, healthcheck: {interval: soon}}}", "'soon' is not a duration"),
        ("services: {a: {image: b, volumes: ['c:relative']}}", "wrong target"),
        ("a: &a [*a]", "nested too deeply"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "more than 50000 values"),
    ],
)
def test_a_malformed_file_says_what_is_wrong(text, said):
    with pytest.raises(TaskError, match=said):
        compose.parse(text, {})


INNER = "context args test retries interval resources limits cpus type source target condition aliases path".split()  # noqa: SIM905
VALUES = st.recursive(
    st.none() | st.sampled_from(["", "a", "/a", "a:b", "./a:/b:ro", "1", "-1", "inf", "nan", "CMD", "'", "\0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER), inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.dictionaries(st.sampled_from(compose_file._HONOURED), VALUES, max_size=2))
def test_any_value_gives_a_service_or_a_task_error(body):
    try:
        services = compose.parse(yaml.safe_dump({"services": {"main": {"image": "base", **body}}}), {})
    except TaskError as error:
        assert str(error).startswith("The Compose file")
    else:
        assert all(one.image or one.build for one in services.values())


def test_an_env_file_uses_the_variables_around_it():
    text = "# note\nA=1\nexport B=\"${A}${OUTER}\\$\"\nC='$A'\nOUTER\nUNSET\n"
    assert parse_env_file(".env", text, {"OUTER": "o"}) == {"A": "1", "B": "1o$", "C": "$A", "OUTER": "o"}
    with pytest.raises(TaskError, match=r"Line 2 of \.env"):
        parse_env_file(".env", "A=1\nB='open", {})
    with pytest.raises(TaskError, match="more than 1 MiB"):
        parse_env_file(".env", "A=x\n" + "A=$A$A\n" * 60, {})


def test_a_profile_is_off_unless_a_variable_names_it():
    text = "services: {main: {image: a}, db: {image: a, profiles: [full]}}"
    assert list(compose.parse(text, {"COMPOSE_PROFILES": "other"})) == ["main"]
    assert list(compose.parse(text, {"COMPOSE_PROFILES": "other,full"})) == ["main", "db"]


async def test_only_the_main_service_needs_pytest(monkeypatch):
    asked = {}

    async def build_image(text, context, *, needs_pytest, **_):
        asked[text] = needs_pytest
        return Image(())

    monkeypatch.setattr(compose.plan, "build_image", build_image)
    services = compose.parse("services: {main: {image: a}, db: {image: b}}", {})
    await compose.build(services, {}, SandboxSettings(), main="main", timeout_s=60, needs_pytest=True)
    assert asked == {"FROM a": True, "FROM b": False}
