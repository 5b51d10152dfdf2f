"""Builds a recipe into layers over its base image, inside a sandbox, once for each distinct content."""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial

from drillyard.core.errors import DrillyardError, TaskError, Unreachable
from drillyard.core.progress import log
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.core.text import printable
from drillyard.sandbox import store
from drillyard.sandbox.backends.bubblewrap import builder
from drillyard.sandbox.backends.choose import ready
from drillyard.sandbox.backends.launcher import store_job
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Image
from drillyard.sandbox.images import base_image, bases, stand_ins
from drillyard.sandbox.images.definition import ENV_FOLDER
from drillyard.sandbox.images.dockerfile import parse_dockerfile
from drillyard.sandbox.images.recipe import SCRATCH, CopyFrom, MakeFolder, Recipe, Run, Step
from drillyard.sandbox.images.steps import PACKAGE_LISTS, Layer

_INSTALLS = re.compile(r"\b(apt|apt-get|pip3?|conda|npm|apk|dnf|yum)\s+(-\S+\s+)*(install|add|update)\b")
_APT_UPDATE = re.compile(r"\bapt(-get)?\s+(-\S+\s+)*update\b")
_EXPORTS = f'for f in {ENV_FOLDER}/[1-8]*.sh {ENV_FOLDER}/9[0-4]*.sh; do [ ! -f "$f" ] || . "$f"; done >&2; env -0'
_SHELL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL")
_BUILTIN = "builtin"
_STAND_IN_S = 3600


async def build_image(
    dockerfile: str,
    context: Mapping[str, File],
    settings: SandboxSettings,
    *,
    timeout_s: float = 600,
    args: Mapping[str, str] = {},
    target: str | None = None,
    needs_pytest: bool = False,
    shared: Shared | None = None,
) -> Image:
    """Raises Unreachable if a download fails, and else TaskError with the end of the failing step's output."""
    read = partial(parse_dockerfile, dockerfile, context, args=args, target=target)
    return await build_recipe(read, settings, timeout_s=timeout_s, needs_pytest=needs_pytest, shared=shared)


async def build_recipe(
    read: Callable[[Image], Recipe],
    settings: SandboxSettings,
    *,
    timeout_s: float = 600,
    needs_pytest: bool = False,
    shared: Shared | None = None,
) -> Image:
    """`read` gives the recipe as it is on top of a base image, whose variables it may use.

    `needs_pytest` says that the image's own pytest grades the task. If the recipe installs none, `builtin` then means
    `drillyard/base`, which has it, and not a closer stand-in. The same holds for every Apptainer definition.

    Builds with the same `shared` take turns, load each base once and remember a recent failure.
    """
    if (await ready(settings)).needs_builtin_image:
        await base_image.base_image(settings)
    recipe = read(Image(()))
    lacks_pytest = needs_pytest and not any("pytest" in _script(step) for step in recipe.steps)
    build = _Build(read, settings, timeout_s, shared or Shared(), use_stand_ins=not (recipe.exports or lacks_pytest))
    image = await build.stage(recipe)
    return await _with_exports(image, settings) if recipe.exports else image


@dataclasses.dataclass
class _Build:
    read: Callable[[Image], Recipe]
    settings: SandboxSettings
    timeout_s: float
    shared: Shared
    use_stand_ins: bool = False
    given_bases: Mapping[str, Image] = dataclasses.field(default_factory=dict)
    built: dict[str, Image] = dataclasses.field(default_factory=dict)

    async def stage(self, whole: Recipe, name: str | None = None) -> Image:
        """One of the recipe's stages or, without a name, the recipe itself."""
        recipe = whole.stages[name] if name else whole
        base = await self._base(recipe)
        if not recipe.exact and dataclasses.replace(base, layers=(), stand_in_for=None) != Image(()):
            whole = self.read(base)
            recipe = whole.stages[name] if name else whole
        stages = {}
        for needed in _needs(recipe):
            if needed not in self.built or not _needs(whole.stages[needed]):  # which costs little to ask for again
                self.built[needed] = await self.stage(whole, needed)
            stages[needed] = self.built[needed]
        layers = base.layers
        for steps in self._grouped(recipe):
            layer = Layer(layers, steps, stages, self.settings, self.timeout_s, self.shared)
            layers = (*layers, key := layer.name)
            if not store.has_layer(key):
                attempt = Layer, key, str(self.settings.downloads)
                await self.shared.once(attempt, partial(store.ensure_layer, key, layer.fill))
        for used in layers:
            store.note_use(used)
        config = {field: getattr(recipe, field) for field in ("start", "user", "entrypoint", "command", "healthcheck")}
        replaced = next(filter(None, (image.stand_in_for for image in (base, *stages.values()))), None)
        return Image(layers, recipe.env, recipe.workdir, **config, stand_in_for=replaced)

    async def _base(self, recipe: Recipe) -> Image:
        name, other = recipe.base, self.settings.base_image
        if name in self.given_bases:
            return self.given_bases[name]
        if name == SCRATCH:
            return await (bases.from_archive(recipe.archive) if recipe.archive else bases.scratch())
        stand_in = stand_ins.find(name) if other == _BUILTIN and (self.use_stand_ins or recipe.exact) else None
        if stand_in and _can_bootstrap():
            image = await _stand_in(name, stand_in, self.settings, self.shared)
        elif other and not recipe.exact:
            image = await _named(other, self.settings, self.shared, trusted=True)
        else:
            return await _named(name, self.settings, self.shared, trusted=False)
        return image if base_image.is_named(name) else dataclasses.replace(image, stand_in_for=name)

    def _grouped(self, recipe: Recipe) -> Iterator[Sequence[Step]]:
        """The steps of each layer. Those that open a recipe by installing packages, as many do alike, get their own."""
        is_ours = base_image.is_named(self.settings.base_image or recipe.base) and recipe.base != SCRATCH
        has_lists = not is_ours or recipe.base in self.given_bases
        for start, end in itertools.pairwise((0, *recipe.inherited, len(recipe.steps))):
            steps = recipe.steps[start:end]
            # With the package lists in a layer beneath, `apt-get update` only asks whether they have changed.
            if not has_lists and not start and any(_APT_UPDATE.search(_script(step)) for step in steps):
                yield [PACKAGE_LISTS]
            cut = _opening(steps, has_shell=recipe.base != SCRATCH)
            plain = [step.as_copy() if isinstance(step, MakeFolder) else step for step in steps]
            yield from filter(None, (plain[:cut], plain[cut:]))


def _script(step: Step) -> str:
    return " ".join(step.argv) if isinstance(step, Run) else ""


def _needs(recipe: Recipe) -> list[str]:
    mounted = [mount.stage for step in recipe.steps if isinstance(step, Run) for mount in step.mounts if mount.stage]
    return [*dict.fromkeys([*(step.stage for step in recipe.steps if isinstance(step, CopyFrom)), *mounted])]


def _opening(steps: Sequence[Step], *, has_shell: bool) -> int:
    """How many steps the first of two layers takes."""
    if not has_shell:  # no sandbox can start until the copies have brought one
        return next((index for index, step in enumerate(steps) if type(step) is Run), 0)
    if any(mount.cache for step in steps if isinstance(step, Run) for mount in step.mounts):
        return 0  # a cache lasts as long as the sandbox
    cut = 0
    for count, step in enumerate(steps, 1):
        if _INSTALLS.search(_script(step)):
            cut = count
        elif not isinstance(step, MakeFolder):
            break
    return cut


@cache
def _can_bootstrap() -> bool:
    if not (found := base_image.can_bootstrap()):
        log.warning("Without mmdebstrap, %s stands in for every base. Install it for closer ones.", base_image.NAME)
    return found


async def _stand_in(name: str, stand_in: stand_ins.StandIn, settings: SandboxSettings, shared: Shared) -> Image:
    """As one layer, so that a task's own layers and a verifier's fit above it."""

    async def fill(target: str) -> None:
        log.info("Building a stand-in for %s. This happens once and takes a minute or two.", name)
        read = partial(parse_dockerfile, stand_in.dockerfile, stand_in.context)
        given = {"debian": await base_image.minimal(stand_in.suite)}
        try:
            image = await _Build(read, settings, _STAND_IN_S, shared, given_bases=given).stage(read(Image(())))
        except Unreachable as error:
            raise Unreachable(f"Cannot build the stand-in for {name}. {error}") from None
        except TaskError as error:  # the recipe is ours, and not the task's
            raise DrillyardError(f"Cannot build the stand-in for {name}. {error}") from None
        await store_job("flatten", layers=image.layers, target=target)
        bases.keep(layer, f"the stand-in for {name}")

    await store.ensure_layer(layer := stand_in.layer, fill)
    return dataclasses.replace(stand_in.config, layers=(layer,))


async def _named(name: str, settings: SandboxSettings, shared: Shared, *, trusted: bool) -> Image:
    if base_image.is_named(name):
        return await base_image.base_image(settings)
    source = bases.source_of(name, trusted=trusted)

    async def load() -> Image:
        image = await bases.load(source)
        from_apptainer = os.path.lexists(f"{store.store_dir() / image.layers[0]}{ENV_FOLDER}")
        return await _with_exports(image, settings) if from_apptainer else image

    return await shared.once((_named, source), load)


async def _with_exports(image: Image, settings: SandboxSettings) -> Image:
    """With the variables that Apptainer's environment scripts export."""
    async with builder(settings.backend)(image, SandboxSettings()) as sandbox:
        before, after = [await sandbox.exec(["/bin/sh", "-c", script], timeout_s=60) for script in ("env -0", _EXPORTS)]
    if after.code:
        raise TaskError(f"The image's %environment fails:\n{printable(after.output[-1000:])}")
    changed = set(after.stdout.split(b"\0")) - set(before.stdout.split(b"\0"))
    pairs = (pair.decode(errors="replace").partition("=")[::2] for pair in sorted(changed))
    return dataclasses.replace(image, env={**image.env, **{k: v for k, v in pairs if k not in _SHELL_VARIABLES}})
