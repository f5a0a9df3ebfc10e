"""Collect the fonts and words that the bundled model is trained on.

    python recipes/collect_assets.py [--out assets] [--cache FOLDER]

They come from Debian 12's main archive, and from Expo's npm packages of Google Fonts. Needs `apt-get`,
`dpkg-deb`, `npm`, and the tools of the package tesseract-ocr, which unpack its word lists. It downloads about
950 MB and installs nothing. Writes fonts/, words.txt and licences/, which holds each package's licence.
"""

import argparse
import hashlib
import logging
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from fontTools import subset
from fontTools.ttLib import TTFont

from fastmsf.charset import LATIN, PRINTABLE
from fastmsf.data.synth.texts import BUILT_IN_WORDS, read_words

# For each package, a pattern that the start of a font's file name must match.
FONTS = {
    "fonts-3270": r"3270-",
    "fonts-adf-baskervald": r".*-(Bold|Heavy)\.",
    "fonts-adf-berenis": r".*Pro-Bold",
    "fonts-adf-gillius": r"GilliusADF-|.*No2-(Bold|Regular)\.",
    "fonts-adf-ikarius": r"IkariusADFStd-(Bold|Regular)\.",
    "fonts-adf-libris": r".*-Bold\.",
    "fonts-adf-oldania": r".*-Bold\.",
    "fonts-adf-romande": r"RomandeADF(Std-DemiBold|Script|StyleStd-Demi)",
    "fonts-adf-switzera": r".*-(Bold|BoldCond|BoldExt|Ext|ExtraBold|ExtraBoldItalic|Medium|DmBdCond)\.",
    "fonts-adf-tribun": r".*-(BoldCond|ExtraBold|Cond)\.",
    "fonts-adf-universalis": r".*-(Bold|BoldCond|Regular|Cond|BoldItalic)\.",
    "fonts-adf-verana": r"VeranaSans(-Bold|Medium-Regular)\.",
    "fonts-allerta": r".",
    "fonts-anonymous-pro": r"Anonymous Pro( B)?\.",
    "fonts-arapey": r".*-(Black|Regular)\.",
    "fonts-arkpandora": r"(Aerial|AerialMono|Veranda|Tymes)(Bd|BdIt)?\.",
    "fonts-averia-sans-gwf": r".*-Bold\.",
    "fonts-averia-serif-gwf": r".*-Bold\.",
    "fonts-b612": r"B612-Bold\.",
    "fonts-bebas-neue": r".*-(Bold|Regular|Book)\.",
    "fonts-beteckna": r"BetecknaGS(-Bold)?\.",
    "fonts-cabin": r".*-(Bold|Medium|BoldItalic)\.",
    "fonts-cabinsketch": r".*-Bold\.",
    "fonts-cantarell": r".*-(ExtraBold|Regular)\.",
    "fonts-century-catalogue": r".",
    "fonts-cherrybomb": r".",
    "fonts-clear-sans": r".*-(Bold|Medium)\.",
    "fonts-cmu": r"cmun(tt|tb|btl|rm|ti|ss)\.",
    "fonts-comfortaa": r".*-(Bold|Regular)\.",
    "fonts-comic-neue": r".*-Bold",
    "fonts-courier-prime": r"Courier Prime( Bold| Sans| Sans Bold)?\.",
    "fonts-crosextra-caladea": r".*-(Bold|Regular)\.",
    "fonts-crosextra-carlito": r".*-(Bold|Regular|BoldItalic)\.",
    "fonts-dancingscript": r".",
    "fonts-dejavu-core": r"DejaVu(Sans|Sans-Bold|Serif|Serif-Bold|SansMono|SansMono-Bold)\.",
    "fonts-dejavu-extra": r"DejaVuSansCondensed(-Bold)?\.",
    "fonts-dosis": r".*-(ExtraBold|SemiBold|Book)\.",
    "fonts-dotgothic16": r".",
    "fonts-dustin": r"(dustismo_bold|Domestic_Manners|PenguinAttack)\.",
    "fonts-eurofurence": r"eurof(55|75)\.",
    "fonts-ferrite-core": r".*-(Black|Medium)\.",
    "fonts-freefont-otf": r"FreeMono(Bold)?\.",
    "fonts-gemunu-libre": r".*-(ExtraBold|Medium)\.",
    "fonts-glasstty": r".",
    "fonts-gnutypewriter": r".",
    "fonts-go": r"Go-(Bold|Medium|Mono|Mono-Bold)\.",
    "fonts-goudybookletter": r".",
    "fonts-humor-sans": r".",
    "fonts-inconsolata": r".",
    "fonts-inter": r"InterDisplay-(Black|BlackItalic|Bold|ExtraBold|SemiBold|Medium|Regular|Light)\.",
    "fonts-jura": r".*-Bold\.",
    "fonts-karla": r"Karla-(ExtraBold|Medium)\.",
    "fonts-kaushanscript": r".",
    "fonts-lato": r".*-(Black|BlackItalic|Bold|Regular|Light)\.",
    "fonts-league-mono": r".*-(CondensedBold|WideBold|NarrowMedium)\.",
    "fonts-league-spartan": r".*-(Black|Bold|SemiBold|Medium|Regular)\.",
    "fonts-leckerli-one": r".",
    "fonts-liberation": r"Liberation(Sans|Serif|Mono-(Regular|Bold)\.)",
    "fonts-linuxlibertine": r"Lin(Biolinum_RB?|Libertine_R[BI]?)\.",
    "fonts-lmodern": r"lm(roman10-bold|sans10-bold|sansdemicond10-regular)\.",
    "fonts-lobster": r".",
    "fonts-lobstertwo": r".*-(Bold|Italic)\.",
    "fonts-manrope": r".*-(ExtraBold|Medium)\.",
    "fonts-national-park": r".*-(Heavy|Regular)\.",
    "fonts-noto-mono": r".",
    "fonts-ocr-a": r"OCRA\.",
    "fonts-ocr-b": r"OCRB\.",
    "fonts-oldstandard": r".*-Bold\.",
    "fonts-open-sans": r".*-(Regular|Semibold|(Extra)?Bold(Italic)?|CondBold|CondLight)\.",
    "fonts-opendin": r".",
    "fonts-oxygen": r".*-Bold\.",
    "fonts-paratype": r"PT(S55|S75|N57|N77|C75|F55|F75|M55)F\.",
    "fonts-play": r".",
    "fonts-quicksand": r".*-(Bold|Medium)\.",
    "fonts-roadgeek": r".",
    "fonts-roboto-slab": r".*-(Bold|Regular)\.",
    "fonts-roboto-unhinted": r".*-(Black|BlackItalic|Bold|BoldItalic|Medium|Regular)\.",
    "fonts-routed-gothic": r"routed-gothic(-narrow|-wide)?\.",
    "fonts-rufscript": r".",
    "fonts-sil-andika": r".*-Bold\.",
    "fonts-sora": r".*-(ExtraBold|SemiBold)\.",
    "fonts-spleen": r"spleen-(6x12|12x24)",
    "fonts-staypuft": r".",
    "fonts-terminus": r".",
    "fonts-texgyre": r"texgyre(heros|adventor-(bold|regular)\.)",
    "fonts-tiresias": r"tiresias_(signfont|infofont_bold|lpfont_bold)\.",
    "fonts-tomsontalks": r".",
    "fonts-tuffy": r"Tuffy_Bold\.",
    "fonts-urw-base35": r"Nimbus(Sans|Roman|MonoPS-(Regular|Bold)\.)|URW|C059|P052|Z003",
    "fonts-vollkorn": r".*-(Black|BlackItalic|SemiBold)\.",
    "fonts-yanone-kaffeesatz": r".*-(Bold|Regular)\.",
    "texlive-fonts-extra": (
        r"QT|AlphaSlab|cyklop-regular|Marcellus|Forum-|Lexend(Deca|Exa)|punknova-bold\.|ffm[bh]10"
        r"|(Montserrat|Raleway|LibreFranklin|SourceSansPro|Chivo|Nunito|Cinzel|PlayfairDisplay)"
        r"-(Black|Bold|Regular)\."
        r"|(Montserrat|Archiv0|JosefinSans|HindMadurai|CooperHewitt|FiraSans|Mukta|Baloo2)"
        r"-(Semi[Bb]old|ExtraBold|Heavy|Medium|BlackItalic)\."
        r"|(Arvo|Bitter|Cuprum|LibreBodoni|LibreBaskerville|LibreCaslonText|EBGaramond|JosefinSans|Archiv0)"
        r"-(Bold|Regular|BoldItalic)\."
        r"|(Merriweather|MerriweatherSans|Almendra|CinzelDecorative|IBMPlexSans|IBMPlexSansCondensed|Rosario"
        r"|AntykwaTorunska|XCharter|PoiretOne|MontserratAlternates|Eczar|Quattrocento|InriaSans)-Bold\."
        r"|(IBMPlexMono|FiraMono|RobotoMono|SourceCodePro|UMTypewriter|KpMono|LibertinusMono)-(Regular|Bold)\."
        r"|Overlock-Black-OTF|Iwona(Cond)?Heavy-Regular|CabinCondensed-BoldCondensed|AlegreyaSC-Bold\."
    ),
}
GOOGLE_FAMILIES = re.sub("#.*", "", Path(__file__).with_name("google_fonts.txt").read_text()).split()
GOOGLE_FACES = r".*_(400Regular|700Bold)\."
# Symbols, and faces too ornate or too odd to read at 32 pixels.
UNWANTED = re.compile(
    r"QT(DingBits|StoryTime|Fraktur|Arabian|Claytablet|Handwriting|SnowCaps|Tumbleweed|USA|OKCorral-Cnd"
    r"|Linoscroll|Cloistered|Peignoir|Robotic|LetterGoth-|Techtone-|DoghausLight|Boulevard)"
)
# Old fonts often hold other shapes at the codes past ASCII. One that has these letters knows Unicode.
UNICODE_LETTERS = "éñłő"

# The share of all draws for each SCOWL list; a higher level holds rarer words.
WORD_SHARES = {
    "words.10": 17,
    "words.20": 15,
    "words.35": 14,
    "words.40": 2,
    "words.50": 4,
    "upper.10": 0.1,
    "upper.35": 1,
    "upper.40": 1,
    "upper.50": 9,
    "proper-names.50": 6,
    "contractions.35": 0.4,
}
SIGN_WORD_SHARE = 34.0  # for the built-in list
# Likewise for Tesseract's lists of other languages. Each gives its words with and without accents alike.
LANGUAGE_SHARES = {
    "fra": 2.0,
    "deu": 1.2,
    "spa": 1.2,
    "ita": 0.6,
    "por": 0.7,
    "pol": 0.6,
    "ces": 0.5,
    "tur": 0.4,
}
LANGUAGE_SHARES |= dict.fromkeys(("nld", "swe", "dan", "fin", "hun", "ron", "hrv", "slk"), 0.25)
LANGUAGE_SHARES |= dict.fromkeys(("lit", "lav", "est", "isl", "mlt"), 0.1)
WORDS_A_SHARE = 25_000
# The lists have no counts, so the short words that fill running text are named here.
COMMON_FOREIGN_WORDS = """
    de de de la la le le les les des et et en un une du au aux que qui dans pour par sur est pas il elle ce se
    à à à à où été être très même après déjà ça der die das und ist nicht mit von zu den im für für über
    Straße el los las del y con por más también está año di che per non è è più città da não são não você
    het een van och på för är og på się że na w z až již és bir için și în
"""
COMMON_FOREIGN_SHARE = 1.2
# Signs use shorter words than a dictionary does: the weight of a word by its length.
LENGTH_WEIGHTS = [0, 1, 3, 3.5, 2.4, 1.7, 1.2, 0.85, 0.65, 0.5, 0.45, 0.4, 0.35, 0.3]

# The first ten hexadecimal digits of the SHA-256 of each slur and obscenity to leave out.
OFFENSIVE = """
    0678508d8b 08a841e996 09616d58d5 0be9b885f4 118418653f 120f6e5b4e 12e6274e43 15551266fa 158869a973
    16ea09fc78 1802d08145 1c4bfd100a 22fc75e65a 262f86db0a 267463e5e3 27a62b6817 27eb0c4ad7 2d84fef55b
    2df52de1ed 2f5f6ce5ae 3160c321bc 3175bf0638 333f761809 33740da8a8 33b9a12f47 3b1e0d7c5d 3ff9947148
    402f7ebd98 43508b5c03 448b303c89 46505206c3 469c0fdb60 470dd24587 4b18aefe82 4c58f5d5fe 566f532d48
    56d9e1f657 6122fdf4ae 619bc82e0d 63bd9333b1 6437ea7144 64e3bea3ea 6ac3c336e4 6b571f65fa 6dbe0f85a0
    70aafb4266 77ccd22350 7991d51fe6 7c28a8e09b 7c4a5c242b 7c686cf2ae 7e60a4e7ff 849170b7fb 85580f9044
    85fc17f706 87d1690e74 886d51e97a 8f5083e3e5 94a877e2ce 94c6d2e10a 96c91fa847 986c990041 98b52c4b6b
    9915ba2d82 9ae315a94e 9d57436661 9ee4d27487 a3f89e6350 a40ccba874 a4d7510f2e a7847e3627 a7bf072c97
    acc96930e3 ad412adb49 ad64e56f21 ad6cacf3af b3cec2f6ec b9ef608311 bb61ef4081 bb87adf8aa be00f1af52
    c1b4ed0539 c2c3b68b48 c3de533e9b c709d1a287 cc02032349 ce20df7259 d75a838dc7 d95b1fc785 da88439262
    dcb85fcf87 dd92623b0a e7b98c6aa5 e84dde508a e9e8b6c5af ee5a869b5a eef3bd0916 f2401d77e0 f344963054
    f50c51ed23 f59e28f8bb f9d0d9b18a
"""
OFFENSIVE_DIGESTS = frozenset(OFFENSIVE.split())


def unpack(package: str, cache: Path) -> Path:
    """The folder of a package's files, downloaded unless the cache has it."""
    folder = cache / package
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            subprocess.run(["apt-get", "download", package], cwd=scratch, check=True)
            subprocess.run(
                ["dpkg-deb", "-x", next(Path(scratch).glob("*.deb")), "files"], cwd=scratch, check=True
            )
            Path(scratch, "files").rename(folder)
    return folder


def unpack_google_fonts(cache: Path) -> dict[str, Path]:
    """The folder of each family's files. Those that the cache lacks are downloaded, in one call of npm."""
    folders = {family: cache / f"google-{family}" / "package" for family in GOOGLE_FAMILIES}
    if missing := [f"@expo-google-fonts/{family}" for family, path in folders.items() if not path.exists()]:
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            subprocess.run(["npm", "pack", "--silent", *missing], cwd=scratch, check=True)
            for archive in list(Path(scratch).glob("*.tgz")):
                family = archive.name.removeprefix("expo-google-fonts-").rpartition("-")[0]
                shutil.unpack_archive(archive, Path(scratch, family), filter="data")
                Path(scratch, family).rename(folders[family].parent)
    return folders


def choose_fonts(folder: Path, pattern: str) -> list[Path]:
    """One file for each wanted face; some packages ship a face in several formats."""
    found = sorted(path for path in folder.rglob("*.[ot]tf") if not path.is_symlink())
    wanted = [path for path in found if re.match(pattern, path.name) and not UNWANTED.match(path.name)]
    return list({path.stem: path for path in wanted}.values())


def copy_font(source: Path, target: Path) -> None:
    """Cut the font down to the symbols that it can be trusted with."""
    options = subset.Options(layout_features=[], hinting=False, name_IDs=["*"], notdef_outline=True)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "SVG", "kern"]
    subsetter = subset.Subsetter(options)
    with TTFont(source, lazy=True, recalcBBoxes=False, recalcTimestamp=False) as font:
        knows_unicode = all(ord(letter) in font.getBestCmap() for letter in UNICODE_LETTERS)
        subsetter.populate(text=LATIN if knows_unicode else PRINTABLE + " ")
        subsetter.subset(font)
        font.save(target)


def is_offensive(word: str) -> bool:
    stems = {word.lower().removesuffix(ending) for ending in ("", "s", "es", "d", "ed", "ing")}
    return any(hashlib.sha256(stem.encode()).hexdigest()[:10] in OFFENSIVE_DIGESTS for stem in stems)


def language_words(language: str, cache: Path) -> list[str]:
    """The plain words of Tesseract's list, which also holds web addresses and markup."""
    data = next((cache / f"tesseract-ocr-{language}").rglob("*.traineddata"))
    with tempfile.TemporaryDirectory() as scratch:
        for command in (
            ["combine_tessdata", "-u", data, "part."],
            ["dawg2wordlist", "part.lstm-unicharset", "part.lstm-word-dawg", "words"],
        ):
            subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        listed = Path(scratch, "words").read_text(encoding="utf-8").split()
    letters = {symbol for symbol in LATIN if symbol.isalpha()} | set("'-")
    return sorted(
        word
        for word in listed
        if 2 < len(word) < 17
        and word[1:].islower()
        and word[0].isalpha()
        and word[-1].isalpha()
        and letters.issuperset(word)
        and not is_offensive(word)
    )


def foreign_groups(cache: Path) -> list[tuple[float, dict[str, float]]]:
    groups = [(COMMON_FOREIGN_SHARE, dict(Counter(COMMON_FOREIGN_WORDS.split())))]
    for language, share in LANGUAGE_SHARES.items():
        words = language_words(language, cache)
        for plain in (True, False):
            group = [word for word in words if word.isascii() == plain]
            group = random.Random(0).sample(group, min(len(group), round(share * WORDS_A_SHARE / 2)))
            groups.append((share / 2, {word: LENGTH_WEIGHTS[min(len(word), 13)] for word in group}))
    return groups


def scowl_words(package: Path, name: str) -> list[str]:
    """The plain words of one of SCOWL's lists, in every spelling."""
    paths = [package / f"usr/share/dict/scowl/{each}-{name}" for each in ("english", "american", "british")]
    words = [word for path in paths if path.exists() for word in path.read_text(encoding="utf-8").split()]
    return [word for word in words if word.isascii() and not word.endswith("'s") and not is_offensive(word)]


def weigh_words(cache: Path) -> dict[str, float]:
    """Each word with its share of all draws, in about percent."""
    groups = [(SIGN_WORD_SHARE, {word: float(count) for word, count in read_words(BUILT_IN_WORDS).items()})]
    for name, share in WORD_SHARES.items():
        # Inflected forms fill a dictionary but are rare on signs.
        weights = {
            word: LENGTH_WEIGHTS[min(len(word), 13)] * (0.4 if re.search("..(ed|ing|ly|[^s]s)$", word) else 1)
            for word in scowl_words(cache / "scowl", name)
        }
        groups.append((share, weights))
    shares: dict[str, float] = defaultdict(float)
    for share, weights in [*groups, *foreign_groups(cache)]:
        total = sum(weights.values())
        for word, weight in weights.items():
            shares[word] += share * weight / total
    return shares


def collect(out: Path, cache: Path) -> None:
    for folder in (out / "fonts", out / "licences", cache):
        folder.mkdir(parents=True, exist_ok=True)
    for package in [*FONTS, "scowl", *(f"tesseract-ocr-{language}" for language in LANGUAGE_SHARES)]:
        folder = unpack(package, cache)
        shutil.copyfile(folder / "usr/share/doc" / package / "copyright", out / "licences" / f"{package}.txt")
        for source in choose_fonts(folder, FONTS[package]) if package in FONTS else []:
            copy_font(source, out / "fonts" / source.name)
    for family, folder in unpack_google_fonts(cache).items():
        shutil.copyfile(folder / "LICENSE_FONT", out / "licences" / f"google-{family}.txt")
        for source in choose_fonts(folder, GOOGLE_FACES):
            copy_font(source, out / "fonts" / source.name)
    shares = weigh_words(cache)
    rows = [f"{word}\t{max(1, round(share * 100_000))}\n" for word, share in sorted(shares.items())]
    (out / "words.txt").write_text("".join(rows), encoding="utf-8")
    print(f"{len(list((out / 'fonts').iterdir()))} fonts and {len(rows)} words in {out}")


if __name__ == "__main__":
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("assets"))
    parser.add_argument("--cache", type=Path, help="keep the unpacked packages here, for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        collect(arguments.out, (arguments.cache or Path(temporary)).absolute())
