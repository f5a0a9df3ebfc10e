"""What receipts, forms, labels, plates and meters say."""

import string
from collections.abc import Callable
from random import Random

from .texts import Texts

# Patterns as in `texts.py`. Underscores stand for spaces here.
PRICES = """
    9.99 9.99 19.99 19.99 199.99 1.90 19.00 19.50 0.99 0.00 9,99 19,99 199,00 1,999.99 1.999,99 1_999,99 19
    199
"""
CURRENCIES = """
    $# $# $# €# €# €_# #_€ #_€ #€ £# £# ¥# $_# USD_# EUR_# #_EUR RM_# RM# CHF_# #_zł #_Kč #_kr ₹# ₽# ₩# ₺#
    #¢
"""
PHONES = """
    199-999-9999 (199)_999-9999 +19_199_999_9999 09-9999_9999 099-9999999 09_99_99_99_99 +1_(199)_999-9999
    0999/999999 199.999.9999 1-800-999-9999
"""
SERIALS = """
    AA99999999 A999999 AAA-9999 9999-9999-9999 9999_9999_9999_9999 (999999-A) A99-99/999999 #999999 AA-99-AA
    AA99_9999_9999_9999_9999_99 199.199.9.19 v1.9.19 9AAAA99A9AA999999 A9A9-9A9A-AA99 999-9-99-999999-9
    No._199 AAA/9999/99999 A9A_9A9 99999-9999 [19] 9.9999 0.999 19,999,999 1.999.999 -19.9 +9.99 1/9 9:19
"""
AMOUNTS = """
    19% 9.9% 19,9_% 19_% 1x 1_x 9_X x9 1_@ 199g 1.9kg 0,999_kg 199ml 1.9_L 19_cm 199_mm 19°C -9°C 19.9°F
    199_km 19_m² 9_m³ 1½ ¼ ¾ ½ 19×19 ±0.9 19_µm 199V 19_kWh 9_pcs §_19 n°_19 1º 1ª 19÷9 9+9=19 <19 >9.9 ~19
    19" 1'9"
"""
PLATES = """
    AAA_9999 AAA-9999 AAA_999 AAA-999 999_AAA 999-AAA 9AAA999 AA99_AAA AA-999-AA AA_99999 A_AA_9999 999_999
    AAA9A99 9999_AAA AA9_A9A 99A_999 A99_AAA AA_999AA 999999 AAAAAA AAAAAAA AAA_AAA 9A_9999 99-AAA-9 AAA9999
    AA_99999 A9A_9AA
"""
READINGS = """
    9999 99999 999999 099999 009999 009999 000999 00999999 009999.9 00999.9 09999.9 1999.9 199.9 19.9 19.9
    19.99 9.999 0.99 199.99 19:99 09:99 09:99:99 -19.9 -9 19 199 199
"""
FIELDS = """
    Total Total Subtotal Sub_Total Grand_Total Tax VAT GST Cash Change Balance Amount Amount_Due Discount
    Qty Price Item Description Invoice Invoice_No Receipt Order Bill_No Table Cashier Server Date Date Time
    Tel Tel Fax Phone Email Name Address Account Ref Reg_No ID No Code Card Visa Payment Paid Rounding
    Service_Charge Terminal Store Customer Member Serial_No S/N P/N Model Lot Batch Exp Best_Before Net_Wt
    Page From To Subject Signature Unit
"""
STREETS = "Street St St. Road Rd Rd. Avenue Ave Lane Drive Blvd Way Square Place Park Court"
MONTHS = "January February March April May June July August September October November December"
DOMAINS = ".com .com .com .org .net .co.uk .de .fr .io .eu .gov .edu .com.au"
ENCLOSURES = """() () () () "" "" '' [] {} <> “” “” ‘’ «» «» „“ ‹› ** ¿? ¡!"""
SEPARATORS = "- - - & & / : : ; + = | * – — · • ... ! ? @ # % … © ® ™ ¶"
ENDINGS = ",,,,,,,,,,........::;!?"
# A model that has never seen two marks in a row reads them as one.
DOUBLE_ENDINGS = """., ., ., ., .; .: .) ), ). ," ." ", ". ,” .” ?! !! ?" !)"""


class Documents:
    """Draws lines from the words and the alphabet of `texts`. A part that does not fit becomes a term."""

    def __init__(self, texts: Texts) -> None:
        self.texts = texts
        self.values: list[Callable[[Random], str]] = [*[self.price] * 6, *[self.serial] * 5]
        self.values += [self.date] * 3 + [
            self.time,
            self.phone,
            self.link,
            self.link,
            self.amount,
            self.amount,
        ]

    def line(self, random: Random, length: int) -> str:
        """About `length` symbols of running text, of a receipt or a form, or of one long code."""
        kind = random.random()
        if kind < 0.08:
            return self.texts.fitted(self.long_code(random, length), random)
        if length < 5 and kind < 0.55:
            return "".join(random.choices(self.texts.signs, k=random.choice((1, 1, 1, 1, length))))
        part = self.entry if kind < 0.5 else self.prose_word if kind < 0.76 else self.foreign_word
        if length < 12 and kind < 0.35:
            part = self.value
        capitals = random.random() < (0.4 if kind < 0.5 else 0.1)

        def draw(random: Random) -> str:
            text = part(random)
            return self.texts.fitted(text.upper() if capitals else text, random)

        return self.texts.join(draw, random, length)

    def prose_word(self, random: Random) -> str:
        return self.punctuate(self.texts.word(random), random)

    def foreign_word(self, random: Random) -> str:
        word = self.texts.accented_word(random) if random.random() < 0.5 else self.texts.word(random)
        if random.random() < 0.06:
            word = random.choice(("l", "l", "d", "d", "qu", "n", "s", "L")) + random.choice("'''’") + word
        return self.punctuate(word, random)

    def punctuate(self, word: str, random: Random) -> str:
        kind = random.random()
        if kind < 0.04:
            return self.value(random)
        if kind < 0.065:
            return pick(SEPARATORS, random)
        if kind < 0.085:
            return self.texts.term(random)
        if random.random() < 0.15:
            word = word[0].upper() + word[1:]
        if kind < 0.125:
            opening, closing = list(pick(ENCLOSURES, random))
            return random.choice((opening + word + closing, opening + word, word + closing))
        if kind < 0.15:
            return word + random.choice(("-", "'s", "’s", "...", "-" + self.texts.word(random)))
        if kind < 0.175:
            return word + pick(DOUBLE_ENDINGS, random)
        return word + random.choice(ENDINGS) if kind < 0.32 else word

    def entry(self, random: Random) -> str:
        kind = random.random()
        if kind < 0.3:
            name = pick(FIELDS, random) + random.choice((":", ":", " :", "", "", ".", ".:", " #"))
            gap = "" if name[-1] in ":#" and random.random() < 0.25 else " "
            return name + gap + self.value(random) if random.random() < 0.7 else name
        if kind < 0.55:
            return self.value(random)
        if kind < 0.63:
            return self.address(random)
        word = self.texts.name(random) if kind < 0.75 else self.texts.word(random)
        return self.punctuate(word.capitalize(), random)

    def value(self, random: Random) -> str:
        return random.choice(self.values)(random)

    def price(self, random: Random) -> str:
        price = self.filled(PRICES, random)
        if random.random() < 0.45:
            price = pick(CURRENCIES, random).replace("#", price)
        return random.choice(("-{}", "({})", "{}*", "{}-")).format(price) if random.random() < 0.1 else price

    def date(self, random: Random) -> str:
        day, month, year = random.randint(1, 31), random.randint(1, 12), random.randint(1950, 2049)
        name, mark = MONTHS.split()[month - 1][: random.choice((3, 3, 9))], random.choice("///--..")
        forms = (
            f"{day:02}{mark}{month:02}{mark}{year}",
            f"{day:02}{mark}{month:02}{mark}{year % 100:02}",
            f"{month}{mark}{day}{mark}{year}",
            f"{year}{mark}{month:02}{mark}{day:02}",
            f"{day} {name} {year}",
            f"{name} {day}, {year}",
            f"{month:02}/{year % 100:02}",
        )
        date = random.choices(forms, (3, 3, 1, 2, 1, 1, 0.5))[0]
        return f"{date} {self.time(random)}" if random.random() < 0.25 else date

    def time(self, random: Random) -> str:
        parts = [random.randrange(24), random.randrange(60), random.randrange(60)][: random.randint(2, 3)]
        return ":".join(f"{part:02}" for part in parts) + random.choice(("", "", "", "", " AM", " PM", "pm"))

    def phone(self, random: Random) -> str:
        return self.filled(PHONES, random)

    def amount(self, random: Random) -> str:
        return self.filled(AMOUNTS, random)

    def serial(self, random: Random) -> str:
        return (
            self.filled(SERIALS, random)
            if random.random() < 0.6
            else self.long_code(random, random.randint(3, 16))
        )

    def long_code(self, random: Random, length: int) -> str:
        """Digits or capitals with no pattern to lean on, and with the runs that are hard to count."""
        digits, capitals = string.digits, string.ascii_uppercase
        pool = random.choice(
            (digits, digits, digits, digits * 3 + capitals, digits + "abcdef", digits + string.ascii_letters)
        )
        code = ""
        while len(code) < length:
            code += (
                random.choice(pool)
                if random.random() < 0.94
                else random.choice(pool + "000000") * random.randint(2, 5)
            )
        return code[:length]

    def link(self, random: Random) -> str:
        first, second, third = (self.texts.word(random).lower() for _ in range(3))
        host = first + random.choice(("", "", second, "-" + second)) + pick(DOMAINS, random)
        if random.random() < 0.35:
            return (
                third
                + random.choice(("", "", "." + second, "_" + second, str(random.randrange(99))))
                + "@"
                + host
            )
        path = random.choice(
            ("", "", "", f"/{third}", f"/{third}.html", f"/{third}?id={random.randrange(999)}")
        )
        return random.choice(("www.", "www.", "https://", "http://www.", "")) + host + path

    def address(self, random: Random) -> str:
        street, town = (self.texts.name(random).capitalize() for _ in range(2))
        number = random.randint(1, random.choice((30, 200, 9999)))
        forms = (
            f"{number} {street} {pick(STREETS, random)}",
            f"{number} {street} {pick(STREETS, random)}, {town}",
            f"{number} {street} {random.choice(('St', 'Rd', 'Ave', 'Dr'))}., {town}",
            f"No. {number}, {street} {random.randint(1, 30)}/{random.randint(1, 9)},",
            f"{random.randint(10000, 99999)} {town}",
            f"{town}, {self.texts.fill('AA 99999', random)}",
            f"{number}, rue {street}",
            f"{street}straße {number}",
        )
        return random.choice(forms)

    def plate(self, random: Random) -> str:
        text = self.filled(PLATES, random)
        return self.texts.fitted(text if " " in self.texts.alphabet else text.replace(" ", ""), random)

    def reading(self, random: Random) -> str:
        return self.filled(READINGS, random)

    def stamp(self, random: Random, length: int) -> str:
        """What an ink-jet prints on a packet."""
        parts = (
            self.date,
            self.date,
            self.date,
            self.time,
            self.serial,
            self.price,
            self.entry,
            self.texts.term,
        )
        return self.texts.join(
            lambda _: self.texts.fitted(random.choice(parts)(random).upper(), random), random, length
        )

    def filled(self, patterns: str, random: Random) -> str:
        return self.texts.fill(pick(patterns, random), random)


def pick(choices: str, random: Random) -> str:
    return random.choice(choices.split()).replace("_", " ")
