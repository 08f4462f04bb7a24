// A printer cannot click, so everything folded is opened for it, and folded again afterwards.
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...document.querySelectorAll("details:not([open])")];
  for (const part of unfolded) part.open = true;
});
addEventListener("afterprint", () => {
  for (const part of unfolded) part.open = false;
});

// A link to a claim, a figure or a table unfolds it.
function unfoldTarget() {
  document.querySelector("details:target, .claim:target details")?.setAttribute("open", "");
}
addEventListener("hashchange", unfoldTarget);
addEventListener("load", unfoldTarget);
