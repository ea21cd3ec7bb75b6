// The pictures that were searched for. The address holds a picture's key, and this browser holds its bytes.

import { newId } from "./common.js";

const LARGEST = 32_000_000; // As the server's limit.
const KEPT = 20;

const inMemory = new Map();

// The file is read at once, so it may then be moved or deleted. Keys sort by age.
export async function keepPicture(file) {
  if (file.size > LARGEST) throw new Error(`It is larger than ${LARGEST / 1e6} MB.`);
  const picture = { name: file.name, type: file.type, bytes: await file.arrayBuffer() };
  const key = `${Date.now().toString(36)}${newId().slice(0, 4)}`;
  inMemory.set(key, picture);
  await stored((store) => {
    const keys = store.getAllKeys();
    keys.onsuccess = () => keys.result.slice(0, 1 - KEPT).forEach((old) => store.delete(old));
    return store.put(picture, key);
  });
  return key;
}

// Its name and its content, or null if this browser does not have it.
export async function findPicture(key) {
  const picture = inMemory.get(key) ?? (await stored((store) => store.get(key)));
  return picture ? { name: picture.name, content: new Blob([picture.bytes], { type: picture.type }) } : null;
}

// The result of a request to IndexedDB. Where a browser refuses storage, pictures last until the page is left.
function stored(request) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open("vmr-zoo");
    opening.onerror = reject;
    opening.onupgradeneeded = () => opening.result.createObjectStore("pictures");
    opening.onsuccess = () => {
      const transaction = opening.result.transaction("pictures", "readwrite");
      const made = request(transaction.objectStore("pictures"));
      Object.assign(transaction, { oncomplete: () => resolve(made.result), onabort: reject });
      opening.result.close();
    };
  }).catch(() => null);
}
