// Reports a click on Cancel.
element.addEventListener("click", ({ target }) => target.matches("button") && trigger("stop"));
