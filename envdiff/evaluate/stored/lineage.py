"""Where each table's lines come from, and which of them belong to one observation."""

from __future__ import annotations

from typing import NamedTuple

from envdiff.check import tree
from envdiff.tables.schema import LINE_NUMBER, SCALAR, Links, Table, Variable

_NO_TABLE = Table("the exports")  # if all are scalars: then no table is tied to them, and statistics are still kept


class Setting(NamedTuple):
    """What holds at a statement."""

    links: Links
    filters: tuple[tree.Filter, ...] = ()
    is_in_loop: bool = False


def observed_by(block: tree.Fit) -> list[Table]:
    """A block on `Scalar` goes over the lines itself, so they are those that it exports."""
    if block.table is not SCALAR:
        return [block.table]
    return [table for each in block.exports if (table := each.targets[0].table) is not SCALAR] or [_NO_TABLE]


def sources_of(form: tree.Form | None) -> list[Table]:
    """The tables whose lines a new one is made from."""
    match form:
        case tree.Grouping(source=source) | tree.Subset(source=source) | tree.Range(parent=source):
            return [source] if source is not SCALAR else []
        case tree.Rows():
            return [source for source, _ in form.rows if source is not SCALAR]
    return []


def new_links(statement: tree.Statement) -> list[tuple[Table, Table]]:
    match statement:
        case tree.Make(form=tree.Range() | tree.Subset()):
            return [(statement.table, parent) for parent in sources_of(statement.form)]
        case tree.Make(form=tree.Grouping() as form):
            return [(form.source, statement.table), *((statement.table, parent) for parent, _ in form.links)]
        case tree.Link():
            return [(statement.child, statement.parent)]
    return []


class Lineage:
    def __init__(self, script: tree.Block) -> None:
        self.forms: dict[Table, tree.Form] = {}
        self.settings: dict[int, Setting] = {}  # by the statement's `id`
        self.calendar: tree.Tables = ()
        self.has_span = False
        self.links = Links()  # all that the script ever makes
        self._named_by: dict[Table, list[tuple[tree.Expression, ...]]] = {}  # keys that tell a line of each table
        self._survey(script, Setting(Links()))

    def _survey(self, block: tree.Block, setting: Setting) -> Links:
        for statement in block:
            self.settings[id(statement)], links = setting, setting.links
            match statement:
                case tree.Make():
                    self.forms[statement.table] = statement.form
                    links, self.links = (each.with_table(statement.table) for each in (links, self.links))
                    if isinstance(statement.form, tree.Grouping):
                        self._named_by[statement.table] = [statement.form.keys]
                case tree.Link():
                    self._named_by.setdefault(statement.parent, []).append(statement.keys)
                case tree.Cover():
                    self.has_span |= statement.table is SCALAR
                    if not self.calendar:
                        day, week, month = self.calendar = statement.calendar
                        added = {day: (week, month), week: (), month: ()}
                        links, self.links = (Links(each.parents | added) for each in (links, self.links))
                case tree.Repeat():
                    self._survey(statement.body, setting._replace(is_in_loop=True))
                case tree.Filter():
                    inside = setting._replace(filters=(*setting.filters, statement))
                    if statement.body is None:
                        setting = inside
                    else:
                        links = self._survey(statement.body, inside)
                    for child, parent in statement.links_to_drop:
                        links = links.without_link(child, parent)
            for child, parent in new_links(statement):
                links, self.links = (each.with_link(child, parent) for each in (links, self.links))
            setting = setting._replace(links=links)
        return setting.links

    def is_fixed(self, table: Table) -> bool:
        """Whether the script alone says what its lines are."""
        form = self.forms.get(table)
        if table in self.calendar or isinstance(form, tree.File | tree.Given):
            return False
        return all(map(self.is_fixed, (*table.sides, *sources_of(form))))

    def is_derived(self, table: Table, observed: Table) -> bool:
        """Whether which lines it has may depend on which observations there are."""
        if table in self.calendar:
            return True
        sources = sources_of(self.forms.get(table))
        return any(self.is_derived(side, observed) for side in table.sides) or any(
            self.is_tied(source, observed) for source in sources
        )

    def is_tied(self, table: Table, observed: Table) -> bool:
        """Whether its lines are the observations, or parts or groups of them, or come from those."""
        reaches = self.links.reaches
        is_linked = reaches(table, observed) or reaches(observed, table)
        return table is not SCALAR and (is_linked or self.is_derived(table, observed))

    def mixes(self, aggregate: tree.Aggregate, observed: Table) -> bool:
        """Whether a result may take in several observations, or is a statistic that other data would move."""
        source, reaches = aggregate.source, self.links.reaches
        if reaches(source, observed):
            keys = [key for key in (aggregate.by, aggregate.at) if key]
            if not keys:
                return not reaches(aggregate.target, observed)
            if aggregate.at:  # each must name the observation with the same one of its keys
                own = zip(aggregate.by, aggregate.at, strict=True)
                return not self._names([by for by, at in own if _name_of(by) == _name_of(at)], observed)
            return not self._names(list(aggregate.by), observed)
        if self.is_tied(source, observed):
            return True
        is_statistic = bool(aggregate.by and not aggregate.at) or (aggregate.target is SCALAR and not aggregate.by)
        return is_statistic and not (aggregate.runs or aggregate.window or self.is_fixed(source))

    def _names(self, keys: list[tree.Expression], observed: Table) -> bool:
        """Whether these keys, taken together, tell the observation."""
        given, names = set(map(_variable_of, keys)), {_name_of(key) for key in keys}
        for table in (each for each in self.links.parents if self.links.reaches(each, observed)):
            if all(part in given or (part.key in names and part.key[0] != "#") for part in table.key):
                return True
            if any(all(map(_variable_of, way)) and set(map(_variable_of, way)) <= given for way in self._ways(table)):
                return True
        return False

    def _ways(self, table: Table) -> list[tuple[tree.Expression, ...]]:
        return self._named_by.get(table, [])

    def identity(self, table: Table) -> list[Variable] | None:
        """The columns that tell a line in any run. None if only its position in the data does."""
        form = self.forms.get(table)
        if table is SCALAR or all(part.key != LINE_NUMBER for part in table.key):
            return list(table.key)
        if isinstance(form, tree.Range) and form.parent is not SCALAR:
            above = self.identity(form.parent)
            return None if above is None else [*above, form.column]
        if parts := table.sides or ([table.subset_of] if table.subset_of else []):
            identities = [self.identity(part) for part in parts]
            return None if None in identities else [each for part in identities for each in part or ()]
        return list(table.key) if self.is_fixed(table) or isinstance(form, tree.Range) else None


def _variable_of(key: tree.Expression) -> Variable | None:
    key = key.value if isinstance(key, tree.Spread) else key
    return key.variable if isinstance(key, tree.Read) else None


def _name_of(key: tree.Expression) -> object:
    variable = _variable_of(key)
    return id(key) if variable is None else variable if variable.key[0] == "#" else variable.key
