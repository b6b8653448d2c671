"""Made-up records with known duplicates. Each maker yields pairs of an entity's number and a record."""

import random
from datetime import date, timedelta
from importlib import import_module
from itertools import accumulate, count, islice

import polars as pl
from faker.providers.address.en_US import Provider as Addresses
from faker.providers.person.en_US import Provider as People

LOCALES = ["de_DE", "es_ES", "fr_FR", "it_IT", "nl_NL", "pl_PL", "sv_SE", "cs_CZ", "da_DK", "pt_BR", "en_IN", "tr_TR"]
STREETS = {"Street": "St", "Road": "Rd", "Avenue": "Ave.", "Lane": "Ln", "Drive": "Dr", "Boulevard": "Blvd"}
TRADES = "Plumbing Dental Logistics Bakery Consulting Motors Realty Insurance Design Electric Foods Medical".split()


class World:
    def __init__(self, seed, size):
        self.chance = random.Random(seed)
        foreign = [import_module(f"faker.providers.person.{locale}").Provider for locale in LOCALES]
        self.given = self.skewed(People.first_names, [name for own in foreign for name in own.first_names])
        rare = [name for own in foreign for name in getattr(own, "last_names", [])]
        self.surname = self.skewed(People.last_names, rare)
        towns = [f"{self.surname()}{self.chance.choice(Addresses.city_suffixes)}" for _ in range(30 + size // 300)]
        self.town = self.skewed({(town, 10_000 + 20 * at): 1 / (at + 3) for at, town in enumerate(towns)}, [])

    def skewed(self, common, rare):
        """Draws by the weights of the `common`, and one time in five from the `rare`."""
        values, weights, rare = list(common), list(accumulate(common.values())), sorted(set(rare))

        def draw():
            is_rare = rare and self.chance.random() < 0.2
            return self.chance.choice(rare) if is_rare else self.chance.choices(values, cum_weights=weights)[0]

        return draw

    def home(self):
        (city, code), pick = self.town(), self.chance
        street = f"{pick.randint(1, 400)} {self.surname()} {pick.choice(list(STREETS))}"
        return {"street": street, "city": city, "postcode": str(code + pick.randrange(4)), "phone": self.phone()}

    def phone(self):
        return f"{self.chance.randint(200, 999)}-{self.chance.randint(200, 999)}-{self.chance.randint(1000, 9999)}"

    def born(self):
        return str(date(1935, 1, 1) + timedelta(self.chance.randrange(26_000)))

    def slip(self, text):
        at, letter = self.chance.randrange(len(text)), self.chance.choice("aeinorst")
        if text[at] in "-@":
            return text
        if text[at].isdigit():
            return f"{text[:at]}{self.chance.randrange(10)}{text[at + 1 :]}"
        middles = [
            letter + text[at + 1 : at + 2],
            text[at + 1 : at + 2],
            text[at : at + 2][::-1],
            letter + text[at : at + 2],
        ]
        return text[:at] + self.chance.choice(middles) + text[at + 2 :]

    def worn(self, record, slips=0.12, blanks=0.08):
        def wear(value):
            roll = self.chance.random()
            return None if roll < blanks or not value else self.slip(value) if roll < blanks + slips else value

        return {name: wear(value) for name, value in record.items()}

    def copies(self, has_duplicates):
        return self.chance.choice([1, 1, 1, 1, 2, 2, 3, 4]) if has_duplicates else 1

    def shortened(self, street):
        start, _, kind = street.rpartition(" ")
        return f"{start} {STREETS[kind]}" if self.chance.random() < 0.4 else street


def households(world, has_duplicates):
    """Relatives share a surname, an address and a phone."""
    numbers, pick = count(), world.chance
    while True:
        home, surname = world.home(), world.surname()
        for entity in islice(numbers, pick.randint(1, 5)):
            given = world.given()
            email = f"{given}.{surname}{pick.randrange(100)}@{pick.choice('abc')}.example".lower().replace(" ", "")
            person = {"first_name": given, "surname": surname, "dob": world.born(), "email": email}
            for copy in range(world.copies(has_duplicates)):
                record = {**person, **(world.home() if copy and pick.random() < 0.15 else home)}
                record["street"] = world.shortened(record["street"])
                record.update({name: None for name in ("email", "phone", "dob") if pick.random() < 0.3})
                if pick.random() < 0.02:
                    record["first_name"], record["surname"] = surname, given
                yield entity, world.worn(record)


def names(world, has_duplicates):
    """Only a name and a date of birth."""
    for entity in count():
        given, surname, born = world.given(), world.surname(), world.born()
        for _ in range(world.copies(has_duplicates)):
            record = world.worn({"first_name": given, "surname": surname, "dob": born}, blanks=0.02)
            name = " ".join(filter(None, [record["first_name"], record["surname"]]))
            yield entity, {"name": name or None, "dob": record["dob"]}


def inventors(world, has_duplicates):
    """Colleagues share a firm, a town and patents; a few surnames are very common; and some have many records."""
    numbers, pick = count(), world.chance
    while True:
        firm, city, field = f"{world.surname()} {pick.choice(TRADES)} Inc", world.town()[0], pick.randrange(60)
        for entity in islice(numbers, min(200, int(pick.paretovariate(0.9)))):
            is_common = pick.random() < 0.3
            given = (
                pick.choice("Wei Jun Min Jing Yong Li Hui Tao Lei Yan Ji Sung".split()) if is_common else world.given()
            )
            surname = pick.choice("Wang Li Zhang Chen Liu Kim Lee Park".split()) if is_common else world.surname()
            middle, own = "" if is_common else f" {pick.choice('ABCDEJLMRW')}.", {"assignee": firm, "city": city}
            for _ in range(min(80, int(pick.paretovariate(1.2))) if has_duplicates else 1):
                if pick.random() < 0.04:
                    own = {"assignee": f"{world.surname()} {pick.choice(TRADES)} Corp", "city": world.town()[0]}
                name = {"first_name": given + middle * (pick.random() < 0.6), "surname": surname}
                record = {**world.worn(name, 0.02, 0), **world.worn(own, 0.05, 0.1)}
                yield entity, {**record, "patent_class": f"G{field if pick.random() < 0.7 else pick.randrange(60):02}"}


def firms(world, has_duplicates):
    """Firms share buildings, and their addresses are written in many ways."""
    numbers, pick = count(), world.chance
    while True:
        home = world.home()
        for entity in islice(numbers, pick.choice([1, 1, 1, 2, 6])):
            owners = " & ".join(world.surname() for _ in range(pick.randint(1, 2)))
            trade, suite, phone = pick.choice(TRADES), pick.randint(100, 900), world.phone()
            for _ in range(world.copies(has_duplicates)):
                name = pick.choice(["", "", "The "]) + owners.replace("&", pick.choice(["&", "and"]))
                name += f" {trade}" * (pick.random() < 0.9) + pick.choice(["", " Inc.", ", LLC", " Ltd", " Co"])
                address = world.shortened(home["street"]) + pick.choice(["", f" Suite {suite}", f" #{suite}"])
                address += pick.choice(["", f", {home['city']}", f", {home['city']} {home['postcode']}"])
                record = {"name": pick.choice([name, name.upper()]), "address": address, "postcode": home["postcode"]}
                yield entity, world.worn({**record, "phone": phone if pick.random() < 0.4 else None}, 0.15, 0.04)


SHAPES = {maker.__name__: maker for maker in (households, names, inventors, firms)}


def made(shape, size, seed, has_duplicates=True):
    """Shuffled records with an `id`, and the `entity` of each."""
    records = islice(SHAPES[shape](World(seed, size), has_duplicates), size)
    rows = pl.DataFrame(({**record, "entity": entity} for entity, record in records), infer_schema_length=1000)
    return rows.sample(fraction=1, shuffle=True, seed=seed).with_row_index("id")


def febrl(folder, *files):
    """The public records, with a shuffled number in place of the id that holds the answer."""
    read = [pl.read_csv(folder / "febrl" / f"{file}.csv", infer_schema=False) for file in files]
    rows = pl.concat(read).rename(str.strip).with_columns(pl.all().str.strip_chars().replace("", None))
    rows = rows.with_columns(entity=pl.col("rec_id").str.extract(r"(\d+)")).drop("rec_id")
    return rows.sample(fraction=1, shuffle=True, seed=1).with_row_index("id")


def scores(truth, found):
    """The pairwise F1 of `found`, which has `id` and `_durable_key`, and how many pairs it links wrongly."""
    both = truth.join(found.cast({"id": truth["id"].dtype}), on="id", validate="1:1")
    assert len(both) == len(truth)

    def pairs(*columns):
        return sum(size * (size - 1) // 2 for size in both.group_by(columns).len()["len"])

    right, linked = pairs("entity", "_durable_key"), pairs("_durable_key")
    return 2 * right / max(1, linked + pairs("entity")), linked - right
