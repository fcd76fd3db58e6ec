/* Debian's Orthanc has no setting for its address, and listens on all. With this preloaded, it
   listens on 127.0.0.1. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netinet/in.h>

int bind(int socket, __CONST_SOCKADDR_ARG given, socklen_t length) {
  int (*real)(int, const void *, socklen_t) = dlsym(RTLD_NEXT, "bind");
  if (given.__sockaddr__->sa_family != AF_INET) return real(socket, given.__sockaddr__, length);
  struct sockaddr_in address = *given.__sockaddr_in__;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return real(socket, &address, length);
}
