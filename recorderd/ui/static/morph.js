// Makes one element's children like another's with the fewest changes, so that what is open, typed or selected stays.

export function morph(old, fresh) {
  const byId = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  let at = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    const twin = node.id ? byId.get(node.id) : at?.id ? null : at;
    if (twin?.nodeName !== node.nodeName) {
      old.insertBefore(node, at);
      continue;
    }
    byId.delete(node.id);
    if (twin === at) at = at.nextSibling;
    else old.insertBefore(twin, at);
    if (!twin.isEqualNode(node)) update(twin, node);
  }
  while (at) {
    const next = at.nextSibling;
    at.remove();
    at = next;
  }
}

function update(old, fresh) {
  if (!old.attributes) {
    old.data = fresh.data;
    return;
  }
  if ("unfolded" in fresh.dataset && !("unfolded" in old.dataset)) old.open = true; // such as a call that has now failed
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  morph(old, fresh);
}
