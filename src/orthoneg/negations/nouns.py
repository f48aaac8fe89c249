"""Things that can be seen, in the singular.

What follows "no" is often an idea, an adjective or a slip of the keys, so a name moves only if its last word is here.
"""

from .words import ANIMALS, BODY, ING_NOUNS, PEOPLE, QUALITIES, USUAL, WORN, word_set

BEINGS = word_set(
    """alien alligator angel animal ant antelope archer audience badger bat beaver bee beetle being bison bride buffalo
    bug bull bunny butler butterfly calf camel captain caterpillar cattle centaur character cheetah chick chicken client
    clown cop cow crab creature crocodile crow cub customer deer demon dinosaur dolphin donkey dove dragon driver duck
    dwarf eagle elf elk fairy falcon female figure firefly fish flamingo fly frog gargoyle ghost goat goblin goldfish
    goose gorilla grasshopper groom guard guest gull hamster hawk hedgehog hen herd heron hippo hunter insect jellyfish
    kangaroo koala ladybug lamb leopard lifeguard lizard llama lobster maid male mannequin mermaid mice model monster
    moose mosquito moth mouse mummy ninja nun nurse octopus officer orc ostrich otter owl panda parrot passenger patient
    peacock pedestrian pelican penguin pet pig pigeon pilot police policeman pony priest rabbit raccoon rat raven
    referee reindeer rhino rooster runner sailor scarecrow scorpion seagull seal shark shopper silhouette skeleton snail
    snake sparrow spectator spider squirrel starfish stork swan swimmer teacher toad toddler tortoise troll turkey
    turtle unicorn vampire vendor visitor waiter waitress wasp whale wildlife wolf wolves worm zombie"""
)
BODIES_AND_DRESS = word_set(
    """accessory acne afro antenna antennae antler apron badge bandage bandana bang beak beanie belt beret blazer
    blemish blood blush bone bonnet bow bowtie brace bracelet braid bridle brooch bruise buckle button cardigan chin
    choker claw cloak costume crease crutch cuff curl dimple dreadlock earbud earmuff epaulette eyelash eyelid eyeliner
    eyepatch eyeshadow eyewear fang feather fedora fin footwear freckle fringe gauntlet gill goatee goggle halo handbag
    harness headband headdress headphone headscarf headset headwear heel helm hijab hoodie hoof hooves iris irises jaw
    kimono lace lash lipstick mane medal mitten mohawk mole monocle muscle muzzle nail necktie nudity ornament patch paw
    pendant pigtail pimple pocket poncho ponytail pore purse raincoat rein ribbon robe sandal sash scale scar shawl
    shoelace sideburn skate skull sleeve slipper smartwatch smile sneaker snout sombrero spectacle strap stubble suit
    suspender sweat sweater tentacle thumb tiara toe tongue trunk turban tusk tuxedo uniform veil vein vest visor
    waistcoat watch wetsuit whisker wig wound wrinkle wristband wristwatch zipper"""
)
INDOORS = word_set(
    """accordion alarm altar amplifier anvil appliance aquarium armchair armrest ashtray bag barrel basket bath bathmat
    bathtub battery beaker beam bed bench bidet bin blackboard blanket blender blind board book bookcase bookend
    bookshelf bookshelves bottle bowl box briefcase broom brush bucket bulb bunk cabinet cable calendar camera can
    candle candlelight candlestick canvas carpet cart cauldron cello cellphone chain chair chalkboard chandelier charger
    chessboard chest chopstick clock closet clutter coaster coffin comb comforter computer console container controller
    cord cot couch counter countertop cradle crate crayon crib cup cupboard curtain cushion cutlery decor decoration
    desk device dish dishwasher doll door doorbell doorknob doormat doorway drape drawer dresser drum dumbbell duvet
    easel electronic elevator envelope equipment eraser escalator extinguisher fan faucet figurine fireplace floor flute
    footstool fork freezer fridge furniture glass globe gramophone grill guitar hammock handle handrail hanger harp
    headboard heater hook hourglass instrument jar jug jukebox kettle key keyboard knife knives knob ladder ladle lamp
    lampshade lantern laptop lectern led lid lightbulb lock locker machine magazine mailbox mantel mantelpiece map mat
    mattress menu microphone microscope microwave mirror monitor mop mug napkin newspaper nightstand notebook notepad
    object ottoman outlet oven padlock paintbrush pan panel paper pen pencil pew phone piano pillow pipe pitcher placard
    plate platter plug podium poster pot printer projector prop pushpin quilt rack radiator radio refrigerator remote
    rope router rug ruler saucepan saucer saxophone scissor screen seat sheet shelf shelves shower shutter sink skillet
    skylight smartphone soap socket sofa spatula speaker spoon spotlight stage stair staircase stall stapler step
    stethoscope stool stove straw suitcase switch syringe table tablecloth tablet tank tap teacup teapot telephone
    telescope television thermometer throne tile toaster toilet tong tool toolbox toothbrush towel toy tray treadmill
    tripod trumpet tub turntable tv typewriter urinal utensil vase vent violin wall wallet wallpaper wardrobe washbasin
    washer wheelchair whisk whiteboard window wineglass wire wok workbench"""
)
OUTDOORS = word_set(
    """aircraft airplane ambulance anchor arch archway aurora balcony balloon bamboo bank banner barn barrier beach
    beehive bicycle bike billboard birdhouse blimp blossom boat bollard bonfire boulder bouquet branch brick bridge
    bulldozer bumper buoy bus buses bush cabin cactus campfire canal canoe canopy car caravan carousel carriage cart
    castle cave chimney church city cliff cloud column comet concrete cone coral cottage crane crater crop crosswalk
    curb daffodil daisy dam dandelion debris desert dew dirt dock dome drawbridge driveway drone dumpster dune dust
    eclipse engine exhaust farm fence fern ferry field fire fireplug firework flag flame flower foam fog foliage
    footprint forest fountain frost garage garbage garden gate gazebo glacier gondola graffiti grass gravel gravestone
    greenery greenhouse ground gutter hail handlebar hay haze headlight hedge helicopter highway hill horizon hose house
    hubcap hut hydrant ice iceberg icicle igloo island ivy jet jungle kayak kite lake lamppost landscape lava lawn leaf
    leaves lifeboat lighthouse lily litter log mast meadow meteor minaret mist moat monument moon moonlight moss
    motorbike motorcycle mountain mud mushroom nest oar oasis ocean orchid paddle pagoda palm parachute parasol path
    pavement pebble pedal pergola petal pier pillar pinecone plane planet plant platform pole pollen pond pool poppy
    porch propeller puddle pylon pyramid raft rail rain rainbow raindrop ramp reed ripple river road rock rocket roof
    root rose rubbish rubble ruin runway rust sail sailboat sand sandbox sandcastle satellite scaffold scooter sculpture
    sea seashell seesaw shed shell ship shrub sidewalk signpost skateboard ski sky skyline skyscraper sled sleigh slide
    smog smoke snow snowboard snowflake snowman soil spaceship spark speedboat spire splash spoiler star statue steam
    steeple stem stone storm stream street streetlamp streetlight stroller submarine sun sunflower sunlight sunset
    surfboard swing swingset taxi temple tent thorn tire tombstone tornado tower town track tractor traffic trail
    trailer train tram trampoline trash tree truck tulip tunnel turbine turret twig tyre ufo umbrella van vegetation
    vehicle village vine volcano wagon water waterfall wave weed wheel wheelbarrow windmill windshield wood yacht"""
)
FOOD = word_set(
    """alcohol almond anchovy apple avocado bacon bagel baguette banana basil bean beef beer berry biscuit blueberry
    bread broccoli bun burger butter cabbage cake candy caramel carrot celery champagne cheese cherry chili chip
    chocolate cilantro cinnamon cocktail coconut coffee cookie corn cream croissant crouton crumb crust cucumber cupcake
    dessert donut doughnut drink egg eggplant food fries fruit fry garlic garnish grape gravy ham herb honey jalapeno
    jam juice ketchup kiwi lemon lettuce lime mango marshmallow mayo mayonnaise meal meat melon milk mint muffin mustard
    noodle nut oil olive onion pancake parsley pasta pastry pea peach peanut pear pepper pepperoni pickle pie pineapple
    pizza plum popcorn potato potatoes pretzel raisin raspberry rice salad salami salmon salt sandwich sauce sausage
    sesame shrimp soda soup spinach sprinkle steak strawberry sugar sushi syrup tea toast tofu tomato tomatoes tuna
    vegetable waffle walnut watermelon wedge wine yolk"""
)
OTHER_OBJECTS = word_set(
    """arrow axe ball bar bead bell blade bomb bubble bullet bunting cage cane cannon card cigar cigarette cobweb coin
    confetti cross crossbow crystal dagger diamond dice element explosion firearm football frisbee garland gear gem gift
    glitter gold gore grenade gun hammer holster item jewel joint laser lens lenses luggage missile needle net orb
    package pearl pistol pumpkin quiver racket racquet rifle ring rod rune scepter screw scroll sequin shield spear
    spike staff stick sticker streamer string sword tag tape tassel tinsel torch trident trophy wand weapon web whip
    wrapper wreath"""
)
MARKS = word_set(
    """ad advertisement annotation barcode bevel bezel brand caption chart checkerboard circle collage contour copyright
    corner crack cursor curve diagram digit divider dot drip edge emblem emoji font footer gap graphic grid gridline
    halftone header heading hole hud icon ink inscription insignia interface label line linework margin mark marking
    mural number numeral outline overlay paint paragraph pattern print qr scratch scribble seam shape sidebar sign
    signage slogan smudge splatter spot square stain stamp streak stripe stroke subtitle swirl symbol texture timestamp
    triangle typography ui url watermarking zigzag"""
)
LOOKS = word_set(
    """aberration animation anime artefact artifact beautification bloom blurriness bokeh cartoon cgi color colour
    contrast crop deformation deformity detail disfigurement distortion dof duplicate duplication effect filter flare
    flash flicker fogginess glare glitch gloss glow gradient grain hdr highlight illustration imagery jitter light
    monochrome motion movement mutation neon over-saturation overexposure oversaturation oversmoothing particle photo
    photograph photorealism pixelation realism reflection render rotation saturation scenery sepia shake sharpening
    shine sketch sparkle stylization symmetry transparency vfx vignette zoom"""
)

VISIBLE = frozenset().union(
    *(BEINGS, BODIES_AND_DRESS, INDOORS, OUTDOORS, FOOD, OTHER_OBJECTS, MARKS, LOOKS),
    *(ANIMALS, BODY, ING_NOUNS, PEOPLE - {"he", "she"}, QUALITIES, USUAL, WORN),
)
