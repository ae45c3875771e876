"""The skills that a session can use, by name."""

from collections.abc import Collection, Iterable
from pathlib import Path

import attrs

from hostbus import ConfigError, ToolError, suggest

from .shelves import Shelf, real
lazy from .skill import Skill, read_skill

MAX_SKILLS = 500


@attrs.define
class Catalog:
    skills: dict[str, tuple[Skill, Shelf]] = attrs.Factory(dict)
    errors: list[str] = attrs.Factory(list)
    warnings: list[str] = attrs.Factory(list)

    def find(self, name: str, *, by_model: bool = False) -> tuple[Skill, Shelf]:
        usable = {key: found for key, found in self.skills.items() if found[0].for_model or not by_model}
        if found := usable.get(name.strip().lower()):
            return found
        problems = "".join(f"\n{error}" for error in self.errors)
        raise ToolError("NOT_FOUND", f"There is no skill {name[:100]!r}; {suggest(name, list(usable))}{problems}")

    def for_model(self) -> list[Skill]:
        return [skill for _, (skill, _) in sorted(self.skills.items()) if skill.for_model]

    def require_no_errors(self) -> None:
        if self.errors:
            advice = "Mend the skill, or list its folder's name under `exclude` in the settings of `skills`."
            raise ConfigError("\n".join([*self.errors, advice]))

    def add(self, file: Path, shelf: Shelf) -> None:
        if refusal := shelf.refusal(file) or shelf.refusal(file.parent):
            raise ConfigError(f"{file}:1: {refusal}")
        skill = read_skill(file)
        first, _ = self.skills.setdefault(skill.name.lower(), (skill, shelf))
        if first is skill:
            self.warnings += skill.warnings
        elif real(first.file) != real(file):
            self.warnings.append(f"{file}:1: is not used, since {first.file} has the same name")


def read_catalog(shelves: Iterable[Shelf], exclude: Collection[str]) -> Catalog:
    files = [(file, shelf) for shelf in shelves for file in shelf.skill_files() if file.parent.name not in exclude]
    if len(files) > MAX_SKILLS:
        return Catalog(errors=[f"{files[MAX_SKILLS][0]}:1: there are {len(files)} skills; the limit is {MAX_SKILLS}"])
    catalog = Catalog()
    for file, shelf in files:
        try:
            catalog.add(file, shelf)
        except ConfigError as error:
            catalog.errors.append(error.message)
    return catalog
