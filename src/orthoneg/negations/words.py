"""The English that the parser knows. The things themselves are in nouns.py."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def phrase_list(text: str) -> tuple[tuple[str, ...], ...]:
    """The phrases between commas, longest first."""
    return tuple(sorted((tuple(phrase.split()) for phrase in text.split(",")), key=len, reverse=True))


# Grammar

WITHOUT = word_set("without w/o")
ARTICLES = word_set("a an the")
POSSESSIVES = word_set("his her its their my your our")
NUMBERS = word_set("two three four five six seven eight nine ten several many few lots plenty")
ORDINALS = word_set("second third fourth")  # "no third person" is beside two who are wanted
AUXILIARIES = word_set("is are was were has have had can could will would should must may might does do did")
PREPOSITIONS = word_set(
    """about above across after against along alongside amid amidst among around as at atop before behind below beneath
    beside between beyond by down during from for in inside into like near next of off on onto out outside over past
    per through throughout to toward towards under underneath until up upon versus via vs with within"""
)
EXCEPTIONS = word_set("except besides apart aside unless save excluding")
LEANING = EXCEPTIONS | word_set("instead replaced because making leaving")  # on a negation that comes before them
SHOWN = word_set("seen shown depicted pictured")
ALIKE = word_set("similar another identical")  # they bring in a second thing, which may differ only by the negation
FUNCTION_WORDS = (
    WITHOUT
    | ARTICLES
    | POSSESSIVES
    | AUXILIARIES
    | PREPOSITIONS
    | EXCEPTIONS
    | word_set(
        """and or nor but yet so if then than because while when where whereas who whom whose which what why how that
        this these those there here i you he she it we they me him us them myself himself herself itself themselves it's
        that's there's he's she's i'm be been being not no never any some all each every both either neither another
        other others else more less much most such same too very just only even also still again ever anymore now one
        ones anyone anybody anything someone somebody something nothing everyone everything anywhere whatsoever please
        etc visible present nearby left needed allowed required included shown added"""
    )
)
NARRATION = word_set("was were had did said would could")
RIDING = word_set("ride rides riding bike bicycle cyclist drive drives driving")  # "with no hands" is then a manner
DENIALS = word_set("not never cannot cant dont nothing nobody if unless")
# After these, "without X" completes the sentence, which would break if it were cut.
NEEDING_MORE = word_set(
    """am become becomes complete incomplete impossible exist exists go goes going gone went live lives lived remain
    remains seem seems look looks appear appears end ends filled covered decorated adorned topped half rest"""
)
# What follows these in a sentence is wording to be shown.
WORDING = word_set(
    """says say said saying reads written writes titled entitled captioned labeled labelled spelling spells slogan motto
    quote lyrics phrase headline inscription inscribed shouting shouts yelling yells"""
)
WORDING_PAIRS = phrase_list(
    """the word, the words, with words, the text, with text, text :, title :, caption :, message :, sign :, the title,
    the caption, the message, sign reading, banner reading"""
)
# What follows these is negative already, so "no eyes" there may ask for eyes.
NEGATIVE_HEADINGS = word_set("neg negative negatives negativeprompt negative_prompt avoid exclude")
NOT_HEADINGS = word_set("space spaces film")  # after "negative"
FOREIGN = word_set("um uma com em que una con el los las del y en e o da dos das para por na ao")
FOREIGN_NOUNS = word_set("estilo fundo meio centro alto topo horizonte céu chão mar espaço deserto campo formato")
BEFORE_JAPANESE_NO = word_set("kimi kimetsu ni shingeki boku hokuto tonari oshi sousou sen majo yamata hagane koe")

# What may stand before the things, and after them

LEADS = phrase_list(
    """with no, with absolutely no, without, w/o, without wearing, completely without, entirely without,
    totally without, wearing no, that has no, which has no, that have no, containing no, featuring no"""
)
ITEM_LEADS = phrase_list("no, absolutely no, strictly no, please no, there is no, there are no, there's no")
BEFORE_THING = phrase_list(
    """a, an, the, any, a single, any kind of, any sort of, any type of, sign of, signs of, trace of, traces of,
    any sign of, any signs of, any trace of, a trace of, visible, any visible, a visible, his, her, its, their"""
)
AFTER_THING = phrase_list(
    """at all, whatsoever, please, anywhere, around, nearby, present, visible, in sight, in view, in frame, in shot,
    available,
    of any kind, on it, in it, on them, in them, inside it, around it, in the image, on the image, in the picture,
    in the photo, in the frame, in the scene, in the shot, in the video, in the background, in background,
    on his head, on her head, on his face, on her face, on its face, on his feet, on her feet"""
)
# These say when or how the whole picture is, so they outlive the negation before them.
SETTINGS = phrase_list(
    """at night, at dawn, at dusk, at noon, at midnight, at sunset, at sunrise, at twilight, at golden hour, during,
    in the rain, in the fog, in the morning, in the evening, in the afternoon, in the night, in the dark, in winter,
    in summer, in spring, in autumn, in daylight, in the style of, in style of, in the middle of a, in a, in an, on a,
    on an, at a, at an, under a, against a, on white background, on black background"""
)
# After a person or an animal, these place the owner: "a man without a hat near a car".
PLACING = word_set("in on at near beside next behind under inside outside with by against")
NEXT_PHRASE = word_set("and but with at in while as when")  # after these, "no shirt on" is complete
OF_THE_THING = word_set("showing covering attached exposed sticking growing hiding blocking used involved")
PARTS = word_set("back top side front chin chest shoulder forehead wrist it them him")

# Kinds of word

ADJECTIVES = word_set(
    """big small large little tiny huge tall short long thick thin wide old new young modern dark bright harsh soft hard
    sharp heavy strong deep red orange yellow green blue purple pink brown black white grey gray golden silver extra
    additional bad poor low high ugly weird strange deformed distorted mutated blurry blurred fake artificial natural
    facial wooden plastic metal glowing floating flying moving missing parked painted printed colored coloured warm cold
    front back top bottom direct fresh dead wild open complex busy duplicate unnecessary unwanted
    jagged pointed curved exaggerated oversaturated intricate dramatic cinematic smooth
    loud dirty empty rough round solid pale 3d 2d steering dining washing swimming"""
)
# Adjectives that name something by themselves: "no red", "no blurry".
QUALITIES = word_set(
    """red orange yellow green blue purple pink brown black white grey gray silver blurry deformed distorted ugly
    plastic metal fake top"""
)
ADJECTIVE_ENDINGS = ("ful", "less", "ous", "ish", "ive", "ical", "istic", "able", "ible")
# Words that start the next tag when a comma was forgotten.
STYLE = word_set(
    """cinematic realistic photorealistic hyperrealistic hyper ultra super detailed highly hd uhd hdr masterpiece
    trending artstation octane unreal anime digital concept dramatic beautiful cute epic eerie creepy scary full photo
    portrait style render art illustration best closeup close-up studio centered simple clean clear smooth"""
)
ING_NOUNS = word_set(
    """awning bedding building carving ceiling clothing crossing drawing dressing duckling dumpling earring filling
    flooring frosting icing lettering lighting lightning marking molding padding painting piercing pudding railing
    scaffolding seating shading siding stocking topping writing branding packaging morphing warping flickering
    cropping blurring banding aliasing vignetting hatching smoothing retouching
    wedding clearing dwelling"""
)
ED_NOUNS = word_set("seaweed speed steed shed sled flowerbed seabed bunkbed linseed tweed weed seed reed feed")
LY_NOUNS = word_set("family belly jelly lily holly butterfly dragonfly firefly fly trolly doily anomaly")
PARTICIPLES = word_set("seen made drawn taken worn built lit held sat stood hung kept set shot stuck grown thrown")
VERBS = word_set(
    """sits sit stands stand walks walk runs lies lays rides holds looks eats drinks plays jumps flies floats leans
    waits smiles stares poses sleeps swims dances drives travels moves rests hangs grazes emerges wears carries throws
    reads talks crosses leads goes comes takes makes gets lifts enters appears rises falls grows"""
)
PEOPLE = word_set(
    """man woman boy girl child kid baby person people human guy lady gentleman couple crowd family teenager adult
    king queen prince princess knight warrior soldier monk wizard witch pirate astronaut chef farmer doctor rider
    cyclist skier surfer skateboarder player dancer swordsman samurai cowboy worker student tourist he she"""
)
ANYONE = word_set("person people human")
ANIMALS = word_set("dog puppy cat kitten horse cow sheep bird bear lion tiger elephant giraffe zebra monkey fox robot")
WORN = word_set(
    """hat cap helmet crown hood mask glasses sunglasses shirt t-shirt jacket coat tie scarf glove shoe sock boot
    makeup make-up jewelry jewellery earring necklace collar leash saddle armor armour cape backpack tattoo"""
)
BODY = word_set(
    """hair beard moustache mustache face head eye eyebrow pupil nose mouth lip ear tooth neck arm hand finger leg foot
    limb body skin tail wing horn fur"""
)
PLURALS = {"men": "man", "women": "woman", "children": "child", "teeth": "tooth", "feet": "foot", "glasses": "glasses"}
# Often written with capitals as list items, where other capitals mark a title.
USUAL = word_set("text word letter logo watermark signature people human person border frame blur shadow noise")

# What stays without a hint

NOT_THINGS = word_set(
    """doubt fear hope care worry regret mercy pity shame remorse hesitation warning notice reason purpose cause meaning
    sense idea clue thought question answer choice option chance luck effort fail success problem issue trouble matter
    way place where time end ending beginning limit limitation bound boundary restriction rule law control permission
    help aid need use point difference different change exception delay pause break rush hurry stop return tomorrow
    future past name title mistake gravity good evil harm pain gain love life soul peace war justice freedom faith
    money job work sleep rest sound music audio voice dialogue speech longer sooner further less man's mans thing
    thanks thank kidding joke lie escape exit entry entrance parking smoking trespassing vacancy signal service
    network internet comment interest intention attention respect equal compare precedent incident avail wonder
    direction destination interruption compromise loss prejudice ado context consent knowledge experience power
    modification alteration edit shift circumstance response respite deal origin definition
    gender age plan goal dream wish memory story plot theme subject topic sentence friend enemy owner master leader
    parent father mother partner home country nation god religion language culture career degree license licence
    budget price cost fee fight struggle battle sigh whisper glance breath blink moment minute second day year
    mind brain spirit feeling mood opinion excuse flaw fault error glimpse hint guide guess method system strategy"""
)
# "No background" is how a plain one is asked for. And nobody is undressed unless the negative itself says so.
LEFT_ALONE = word_set(
    """background backround backdrop bg clothes clothing cloth cloths clothe garment dress underwear bra panty panties
    pant trouser bikini swimsuit lingerie skirt censorship"""
)
SIGNS = word_set("sign symbol zone area")
TITLES = phrase_list(
    """no country for, no game no, no woman no, no strings attached, no holds barred, no hard feelings, no big deal,
    no way, no matter, no longer, no doubt, no problem, no idea, no wonder, no where,
    no more, no one, no body, no man is, no mans, no man land, without a trace, without a word, without a hitch,
    without a scratch, without a paddle, without a second, without a care, without a shadow of, no stone unturned"""
)
TITLE_STARTS = phrase_list("doctors without, reporters without, eyes without, men without, rebel without, dr . no")
