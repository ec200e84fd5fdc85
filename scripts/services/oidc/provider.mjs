// Runs oidc-provider with one client, and a sign-in page that asks only for a name.
// Usage: node provider.mjs ISSUER [CERTIFICATE KEY]
//
// The file settings.json in the working folder overrides DEFAULTS, and is read for every request.
// Each request is logged as `request METHOD PATH`.

import { generateKeyPairSync } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

import Provider from "oidc-provider";

const DEFAULTS = {
  redirectUri: "http://127.0.0.1:8420/login/sso/callback",
  // Each person's claims, by the name that they type.
  people: { ann: { preferred_username: "ann", groups: ["ops"] } },
  // If false, only the userinfo endpoint has those claims.
  claimsInIdToken: true,
  algorithm: "RS256",
  // Each new id is a new key, which replaces the last.
  keyId: "first",
  // Ways to get an ID token wrong.
  audience: null,
  expiresIn: null,
  extraClaims: {},
  unpublishedKey: false,
};

const [issuer, certificate, key] = process.argv.slice(2);
const keys = new Map();

function signingKey(kid) {
  if (!keys.has(kid)) {
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
    keys.set(kid, { ...privateKey.export({ format: "jwk" }), kid });
  }
  return keys.get(kid);
}

function createProvider(settings) {
  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: "taskbell",
        client_secret: "the client's secret +/=%",
        redirect_uris: [settings.redirectUri],
        id_token_signed_response_alg: settings.algorithm,
      },
    ],
    jwks: { keys: [signingKey(settings.keyId)] },
    enabledJWA: { idTokenSigningAlgValues: ["RS256", "HS256"] },
    pkce: { required: () => true },
    cookies: { keys: ["only for tests"] },
    claims: {
      profile: ["name", "preferred_username", "updated_at"],
      email: ["email", "email_verified"],
      groups: ["groups", "realm_access"],
    },
    conformIdTokenClaims: !settings.claimsInIdToken,
    // The built-in pages load a font from the internet.
    features: { devInteractions: { enabled: false }, rpInitiatedLogout: { enabled: false } },
    renderError: (context, error) => (context.body = error),
    findAccount: (_, name) => ({ accountId: name, claims: () => ({ sub: name, ...settings.people[name] }) }),
  });
  const { issue } = provider.IdToken.prototype;
  provider.IdToken.prototype.issue = function (options) {
    if (settings.audience) this.client = Object.create(this.client, { clientId: { value: settings.audience } });
    Object.assign(this.extra, settings.extraClaims);
    const expiresAt = settings.expiresIn && Math.floor(Date.now() / 1000) + settings.expiresIn;
    return issue.call(this, { ...options, expiresAt });
  };
  provider.use(async (context, next) => {
    await next();
    if (context.path === "/jwks" && settings.unpublishedKey) {
      context.body = { keys: [{ ...context.body.keys[0], n: signingKey("unused").n }] };
    }
  });
  return provider;
}

let current = {};

function currentProvider() {
  const file = existsSync("settings.json") ? readFileSync("settings.json", "utf8") : "{}";
  if (file !== current.file) current = { file, provider: createProvider({ ...DEFAULTS, ...JSON.parse(file) }) };
  return current.provider;
}

async function signIn(provider, request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end(`<!doctype html><title>Provider</title><h1>Provider</h1><form method="post">
      <label>Name <input name="name"></label> <button>Continue</button> <button name="deny">Deny</button></form>`);
  }
  const form = new URLSearchParams(await text(request));
  if (form.has("deny")) {
    const refusal = { error: "access_denied", error_description: "<b>Not today</b>" };
    return provider.interactionFinished(request, response, refusal);
  }
  const accountId = form.get("name");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

function answer(request, response) {
  const [path] = request.url.split("?");
  console.log(`request ${request.method} ${path}`);
  const provider = currentProvider();
  if (path === "/favicon.ico") return response.writeHead(204).end();
  if (!path.startsWith("/interaction/")) return provider.callback()(request, response);
  signIn(provider, request, response).catch((error) => response.writeHead(400).end(`${error}`));
}

const server = certificate
  ? https.createServer({ cert: readFileSync(certificate), key: readFileSync(key) }, answer)
  : http.createServer(answer);
server.listen(new URL(issuer).port, "127.0.0.1");
