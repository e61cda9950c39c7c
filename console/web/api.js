// Calls of the HTTP API. Credentials stay in this tab, and go with no request but these.

import { t } from "./words.js";

const CREDENTIALS = "gantry.credentials";

export class Problem extends Error {
  /** @param {string} kind @param {string} message */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** @param {string} user @param {string} secret */
export function signIn(user, secret) {
  const bytes = new TextEncoder().encode(`${user}:${secret}`);
  sessionStorage.setItem(CREDENTIALS, btoa(String.fromCharCode(...bytes)));
}

export function signOut() {
  sessionStorage.removeItem(CREDENTIALS);
}

export function isSignedIn() {
  return sessionStorage.getItem(CREDENTIALS) !== null;
}

/**
 * A path from its segments, with the parameters that have a value.
 * @param {unknown[]} segments @param {Record<string, unknown>} parameters
 */
export function path(segments, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const joined = segments.map((segment) => encodeURIComponent(String(segment))).join("/");
  return query.size > 0 ? `${joined}?${query}` : joined;
}

/** @param {string} method @param {string} route @param {unknown} [body] @returns {Promise<any>} */
export async function call(method, route, body) {
  const credentials = sessionStorage.getItem(CREDENTIALS);
  const headers = {
    "content-type": "application/json",
    "x-requested-with": "console",
    ...(credentials && { authorization: `Basic ${credentials}` }),
  };
  const request = { method, headers, body: JSON.stringify(body) };
  const response = await fetch(`api/v1/${route}`, request).catch(() => {
    throw new Problem("unavailable", t("The broker does not answer."));
  });
  const answer = await response.json().catch(() => ({ message: `HTTP ${response.status}` }));
  if (!response.ok) throw new Problem(answer.error, answer.message);
  return answer;
}

/** @param {unknown[]} segments @param {Record<string, unknown>} [parameters] */
export function get(segments, parameters) {
  return call("GET", path(segments, parameters));
}
