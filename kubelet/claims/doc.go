// Package claims tests Berth against a driver that is built on the real kubeletplugin library, which needs client-go.
// The other tests of DRA are in the root module, in internal/claims.
package claims
