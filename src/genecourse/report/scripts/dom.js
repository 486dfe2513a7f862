// DOM helpers. Text is inserted only as text nodes, so no name can be parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const COPY_STATUS_TIMEOUT_MS = 1500;

export const getElement = (id) => document.getElementById(id);

export const createHtml = (tag, attributes, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes, ...children) =>
  populateElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);

/** Replace the children of `element`, flattening arrays and skipping null, undefined and false. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(2).filter(isPresent));
  return element;
}

const isPresent = (item) => item !== null && item !== undefined && item !== false;

/** Set the `attributes` and `children` of `element`. A function value is an event handler. */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  return children.length ? setChildren(element, ...children) : element;
}

export const createLinkButton = (text, onclick) =>
  createHtml("button", { class: "link", onclick }, text);

export const createBadge = ({ number, colour }) =>
  createHtml("span", { class: "badge", style: `--cluster: ${colour}` }, number);

export const createMeter = (fraction, className = "") =>
  createHtml("i", { class: `meter ${className}`, style: `--percentage: ${100 * fraction}%` });

/** Call `callback` with the selected value whenever the radio group `name` changes. */
export function onRadioChange(name, callback) {
  for (const input of document.getElementsByName(name)) {
    input.onchange = () => callback(input.value);
  }
}

/** Return the last section that starts above the middle of the window. */
export const getCurrentSection = () =>
  [...document.querySelectorAll("section")].findLast(
    (section, index) => index === 0 || section.getBoundingClientRect().top < innerHeight / 2,
  );

/** Call `init` once, when the section `id` nears the window, receives input or is printed. */
export function deferUntilNeeded(id, init) {
  const controller = new AbortController();
  const options = { capture: true, signal: controller.signal };
  const observer = new IntersectionObserver(
    (entries) => entries.some((entry) => entry.isIntersecting) && runInit(),
    { rootMargin: "300px" },
  );
  function runInit() {
    if (controller.signal.aborted) return;
    controller.abort();
    observer.disconnect();
    init();
  }
  observer.observe(getElement(id));
  for (const type of ["focusin", "pointermove", "pointerdown", "click", "input"]) {
    getElement(id).addEventListener(type, runInit, options);
  }
  addEventListener("beforeprint", runInit, options);
}

/** Show the non-empty `lines` beside the pointer, within the window. */
export function showTooltip(event, lines) {
  const tooltip = setChildren(
    getElement("tooltip"),
    lines.filter(Boolean).map((line) => createHtml("div", {}, line)),
  );
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const x = Math.min(event.clientX + 14, clientWidth - tooltip.offsetWidth - 8);
  const yBelow = event.clientY + 18;
  const fitsBelow = yBelow + tooltip.offsetHeight < clientHeight;
  const y = fitsBelow ? yBelow : event.clientY - tooltip.offsetHeight - 12;
  tooltip.style.translate = `${x}px ${y}px`;
}

export function hideTooltip() {
  getElement("tooltip").hidden = true;
}

/** Make `button` copy `getText()` to the clipboard and show whether that succeeded. */
export function bindCopyButton(button, getText) {
  const originalLabel = button.textContent;
  button.onclick = async () => {
    button.style.minWidth = `${button.offsetWidth}px`;
    try {
      await navigator.clipboard.writeText(getText());
      button.textContent = "Copied";
    } catch {
      button.textContent = "Clipboard blocked";
    }
    setTimeout(() => (button.textContent = originalLabel), COPY_STATUS_TIMEOUT_MS);
  };
}
