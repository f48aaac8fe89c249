// Paints the mask, white on black. `props.value` is its PNG in base 64, and `props.picture` the address of the picture.
const canvas = element.querySelector("canvas");
const [brush, erase] = element.querySelectorAll("input");
const [apply, clear] = element.querySelectorAll("button");
const context = canvas.getContext("2d", { willReadFrequently: true });
const sheet = new CSSStyleSheet(); // Gradio resets any style on the elements themselves
document.adoptedStyleSheets.push(sheet);
const whole = [0, 0, canvas.width, canvas.height];
let shown, last;

async function loaded(address) {
  const image = Object.assign(new Image(), { src: address });
  await image.decode();
  return image;
}

async function showMask() {
  if (shown === props.value) return;
  shown = props.value;
  const image = shown && (await loaded(`data:image/png;base64,${shown}`));
  context.fillRect(...whole);
  if (image) context.drawImage(image, ...whole);
}

async function showPicture() {
  const image = props.picture && (await loaded(props.picture));
  const look = image && `background-image: url("${image.src}"); aspect-ratio: ${image.width} / ${image.height}`;
  sheet.replaceSync(`#mask .easel { ${look} }`);
}

function paint(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const point = [event.clientX - left, event.clientY - top];
  context.setTransform(canvas.width / width, 0, 0, canvas.height / height, 0, 0);
  context.strokeStyle = erase.checked ? "black" : "white";
  context.lineWidth = (brush.value / 100) * width;
  context.lineCap = "round";
  context.beginPath();
  context.moveTo(...(last ?? [point[0] - 0.01, point[1]]));
  context.lineTo(...point);
  context.stroke();
  context.resetTransform();
  last = point;
}

function finish() {
  last = undefined;
  const painted = context.getImageData(...whole).data.some((level, index) => index % 4 === 0 && level > 127);
  props.value = shown = painted ? canvas.toDataURL().split(",")[1] : "";
}

canvas.addEventListener("pointerdown", event => {
  if (event.button !== 0) return;
  canvas.setPointerCapture(event.pointerId);
  paint(event);
});
canvas.addEventListener("pointermove", event => last && paint(event));
canvas.addEventListener("lostpointercapture", finish);
apply.addEventListener("click", () => trigger("submit"));
clear.addEventListener("click", () => {
  context.fillRect(...whole);
  finish();
});

watch("value", showMask);
watch("picture", showPicture);
showMask();
showPicture();
