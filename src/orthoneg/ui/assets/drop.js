// Sends a dropped or chosen file to the server. Gradio supplies `element`, `props` and `trigger`.
const picker = element.querySelector("input");

function send(file) {
  if (file.size > props.limit * 1e6) return trigger("upload", { name: file.name, content: null });
  const reader = new FileReader();
  reader.onloadend = () => trigger("upload", { name: file.name, content: reader.result?.split(",")[1] ?? "" });
  reader.readAsDataURL(file);
}

element.querySelector("button").addEventListener("click", () => picker.click());
picker.addEventListener("change", () => {
  if (picker.files.length) send(picker.files[0]);
  picker.value = ""; // so that the same file can be chosen again
});

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, event => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop" && event.dataTransfer.files.length) send(event.dataTransfer.files[0]);
  });
}
