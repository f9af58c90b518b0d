// Package claims tests Berth's DRA support against drivers built on the real kubeletplugin library.
package claims
