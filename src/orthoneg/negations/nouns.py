"""Things that can be seen, in the singular.

After "no", a word without an article is as often an idea, an adjective or a slip of the keys as it is a thing, so it
moves only if it is listed here.
"""

from .words import ANIMALS, BODY, ING_NOUNS, PEOPLE, QUALITIES, USUAL, WORN, word_set

BEINGS = word_set(
    """alien angel animal ant audience bat bee beetle being bug bull bunny butterfly calf camel cattle character chicken
    client clown cop cow crab creature crow customer deer demon dinosaur dolphin donkey dragon driver duck eagle fairy
    female figure fish fly frog ghost goat goose grasshopper guard guest hamster hen herd insect jellyfish lizard male
    mannequin mermaid mice model monster mosquito mouse owl panda parrot passenger patient pedestrian penguin pet pig
    pigeon pilot police policeman pony rabbit rat runner seagull shark shopper silhouette skeleton snail snake spectator
    spider squirrel swan swimmer teacher toddler turkey turtle unicorn visitor whale wildlife wolf wolves worm zombie"""
)
BODIES_AND_DRESS = word_set(
    """accessory acne antenna antennae antler apron badge bandage bandana bang beak belt blemish blood blush bone bow
    bracelet braid bruise buckle button chin claw cloak costume crease curl earmuff eyelash eyelid eyeliner eyeshadow
    eyewear fang feather fin footwear freckle goatee goggle halo handbag headband headphone headscarf heel hijab hoodie
    hoof hooves iris irises jaw lace lash lipstick mane mole muscle nail necktie nudity ornament pimple pocket ponytail
    pore purse ribbon robe sandal scale scar sideburn skate skull sleeve slipper smartwatch smile sneaker spectacle
    strap stubble suit sweat sweater tentacle thumb tiara toe tongue turban tusk uniform veil vein vest visor watch
    wetsuit whisker wig wound wrinkle zipper"""
)
INDOORS = word_set(
    """amplifier appliance aquarium armchair armrest bag barrel basket bath bathtub beaker bed bench bidet bin
    blackboard blanket blender blind board book bookcase bookshelf bookshelves bottle bowl box bucket cabinet cable
    calendar camera can candle candlelight carpet cellphone chain chair chalkboard chandelier charger chest chopstick
    clock closet clutter comforter computer console container cord couch counter countertop crate crib cup cupboard
    curtain cushion cutlery decor decoration desk device dish dishwasher doll door doorway drape drawer dresser easel
    electronic equipment fan faucet figurine fireplace floor fork fridge furniture glass grill guitar handle hanger
    headboard heater hook instrument jar kettle key keyboard knife knives knob ladder lamp lampshade lantern laptop led
    lid locker machine magazine map mat mattress microphone microscope microwave mirror monitor mug napkin newspaper
    nightstand notepad object outlet oven pan panel paper pen pencil phone piano pillow pipe placard plate platter plug
    poster pot printer prop pushpin rack radiator radio refrigerator remote rope rug saucer screen seat sheet shelf
    shelves shower shutter sink skylight smartphone soap socket sofa speaker spoon stage stair staircase stall step
    stethoscope stool stove straw suitcase table tablecloth tablet tank tap teacup teapot telephone television tile
    toaster toilet tong tool toothbrush towel toy tray tub tv urinal utensil vase violin wall wallpaper wardrobe
    wheelchair whiteboard window wire"""
)
OUTDOORS = word_set(
    """aircraft airplane anchor arch archway balcony balloon bank banner barn barrier beach bicycle bike billboard
    blossom boat boulder branch brick bridge bus buses bush cabin cactus campfire canal canoe canopy car carriage cart
    castle cave chimney church city cliff cloud column concrete cone coral crane crater crosswalk curb debris desert
    dirt dock dome drone dune dust engine farm fence fern ferry field fire firework flag flame flower foam fog foliage
    footprint forest fountain frost garage garbage garden gate graffiti grass gravel ground handlebar hay haze headlight
    hedge helicopter highway hill horizon hose house hut hydrant ice island jet jungle kayak kite lake lamppost
    landscape lawn leaf leaves lighthouse litter log mast meadow mist moon moonlight moss motorbike motorcycle mountain
    mud mushroom nest oar ocean paddle palm parachute parasol path pavement pedal petal pier pillar plane planet plant
    platform pole pond pool porch puddle raft rail rain rainbow ramp reed ripple river road rock rocket roof root rose
    rubbish rubble ruin runway rust sail sailboat sand sandcastle satellite scooter sculpture sea shell ship shrub
    sidewalk skateboard ski sky skyline skyscraper sled slide smog smoke snow snowboard snowman soil spark spire splash
    star statue steam steeple stem stone storm stream street streetlight stroller sun sunflower sunlight sunset
    surfboard swing taxi tent thorn tire tower town track tractor traffic trail trailer train tram trash tree truck
    tulip tunnel tyre umbrella van vegetation vehicle village vine wagon water waterfall wave weed wheel windmill
    wood"""
)
FOOD = word_set(
    """alcohol anchovy apple avocado bacon banana basil bean beef beer berry biscuit bread broccoli bun burger butter
    cake candy carrot cheese cherry chip chocolate coffee cookie corn cream crumb crust cucumber cupcake dessert donut
    doughnut drink egg food fries fruit fry garlic garnish grape gravy ham herb honey jam juice ketchup lemon lettuce
    lime mayo mayonnaise meal meat milk muffin mustard noodle nut olive onion pancake parsley pasta pastry pea pepper
    pepperoni pickle pie pineapple pizza potato potatoes raisin rice salad salt sandwich sauce sausage sesame soup
    sprinkle strawberry sugar syrup tea tomato tomatoes vegetable waffle wine"""
)
OTHER_OBJECTS = word_set(
    """arrow axe ball bar bell blade bomb bubble bullet cage cane cannon card cigar cigarette coin confetti cross
    crystal dagger element explosion firearm football frisbee gear gem gift glitter gold gore gun hammer item joint
    luggage needle net package pistol pumpkin racket racquet rifle ring shield spear spike stick sticker string sword
    tag tape torch trophy wand weapon"""
)
MARKS = word_set(
    """ad advertisement annotation bezel brand caption chart circle copyright corner crack curve diagram digit dot edge
    emblem emoji font graphic grid heading hole hud icon inscription interface label line linework margin mark marking
    mural number numeral outline overlay pattern print qr scratch seam shape sidebar sign signage slogan spot square
    stain stamp streak stripe stroke subtitle symbol texture timestamp triangle typography ui watermarking"""
)
LOOKS = word_set(
    """aberration animation anime artefact artifact beautification bloom blurriness bokeh cartoon cgi color colour
    contrast crop deformation deformity detail disfigurement distortion dof duplicate duplication effect filter flare
    flash flicker fogginess glare glitch gloss glow gradient grain highlight illustration imagery jitter light
    monochrome motion movement mutation neon over-saturation overexposure oversaturation oversmoothing particle photo
    photograph photorealism pixelation realism reflection render rotation saturation sepia shake sharpening shine sketch
    sparkle stylization symmetry transparency vignette zoom"""
)

VISIBLE = frozenset().union(
    *(BEINGS, BODIES_AND_DRESS, INDOORS, OUTDOORS, FOOD, OTHER_OBJECTS, MARKS, LOOKS),
    *(ANIMALS, BODY, ING_NOUNS, PEOPLE - {"he", "she"}, QUALITIES, USUAL, WORN),
)
