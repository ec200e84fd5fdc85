//! Single sign-on in a browser, against a real OpenID Connect provider.
