// The points of GGUF's lattices, which follow no formula. Written by tools/write_lattices.py.
//
// A coordinate is given by its rank among the lattice's three or eight levels. Each character, less
// '*', holds the ranks of half a point as digits in that base, the first lowest.
//
// The data comes from the `gguf` Python package, under this licence:
//
// MIT License
//
// Copyright (c) 2023 Georgi Gerganov
//
// Permission is hereby granted, free of charge, to any person obtaining a copy
// of this software and associated documentation files (the "Software"), to deal
// in the Software without restriction, including without limitation the rights
// to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
// copies of the Software, and to permit persons to whom the Software is
// furnished to do so, subject to the following conditions:
//
// The above copyright notice and this permission notice shall be included in all
// copies or substantial portions of the Software.
//
// THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
// IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
// FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
// AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
// LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
// OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE
// SOFTWARE.
#pragma once

#include <string_view>

namespace headrace::quant::lattice_tables {

inline constexpr std::string_view kIq1 = R"(
**,*.*0*2*4*7*<*>*B*D*I*O*Q*S*[*`*b*f*h*m*r*t*x*z*-+.+4+6+8+:+;+@+F+J+L+P+R+V+X+Z+\+]+d+j+l+n+v+*,,,
0,2,7,<,>,B,D,I,O,U,Z,^,`,b,f,h,j,m,p,r,t,x,z,4-6-8-@-F-L-R-V-Z-[-j-p-v-+.-.../.7.9.;.C.E.I.M.N.O.Q.
R.S.U.W.Y.[.]._.a.j.m.o.q.s.u.v.w.y.6/:/F/H/N/P/R/T/W/X/\/^/d/j/l/p/*0,0002070<0>0B0D0I0O0S0[0`0b0f0
h0m0r0t0x0z0.14161:1?1@1F1N1O1R1X1Z1^1j1l1n1p1v1*2,2022272<2>2B2D2I2O2U2X2[2`2b2d2f2h2m2r2t2x2z23343
63:3?3@3F3H3N3R3T3X3Z3[3^3j3l3n3s3v3+4-4/41434547494=4?4C4I4M4N4O4P4Q4R4S4U4W4[4c4k4m4s4u4456585@5E5
J5L5P5R5T5V5Z5\5d5j5l5n5v5+6/616667696:6=6A6F6I6J6K6M6O6Q6R6S6U6Y6[6]6c6g6i6l6m6o6p6q6s6u6v6y6,7.727
47677787:7<7>7@7B7D7F7H7I7J7O7P7Q7R7S7U7V7X7Z7[7\7^7`7b7c7d7f7h7i7j7l7m7n7p7q7r7t7v7+8-8.8/8788898;8
=8A8E8G8H8I8K8M8O8R8S8T8U8X8Z8[8]8^8_8e8h8k8m8u8y84989@9F9H9J9L9N9R9T9V9W9X9Z9\9^9d9j9l9v93:5:7:;:=:
@:G:H:I:K:O:Q:R:S:U:V:W:[:_:g:j:k:m:o:s:w:y:1;8;?;A;H;J;L;N;P;R;T;X;\;^;d;j;n;q;*<,<0<2<7<<<><@<B<D<
I<O<U<X<[<`<b<f<h<m<r<t<v<x<z<.=4=6=:=@=G=H=L=R=T=V=X=Z=[=\=d=i=n=p=v=+>0>2>4>7><>>>B>D>I>O>S>U>[>a>
f>h>j>m>r>t>x>z>.?6?8?:?@?H?I?J?L?P?R?T?V?\?d?j?l?p?s?v?1@7@=@C@E@I@K@O@Q@R@U@Y@[@]@g@i@l@m@o@q@s@u@
w@y@.A3A5A:A@AFALARAWAXA^AcAeAiAqA*B,B0B2B7B<B>BBBDBIBOBQB[B`BbBfBhBrBtBxBzB1C4C6C:C@CJCLCPCRCXCZC\C
^CdCiCnCpCuCvC*D,D0D2D<D>DBDDDIDODSDUD[D`DbDfDhDmDrDtDxDzD.E4E8E@ELEPERETEVEXEZE\ElEpEsEwE*F+F-F/F1F
5F7F8F9F;F=FAFCFIFKFMFOFQFRFSFUFVF[F]F_FaFcFeFiFkFmFrFsFtF.G4G6G8G@GFGPGRGVGZG^GgGlGvG+H7H:HCHIHKHMH
OHQHRHSHXHYH[H]H_HaHeHgHiHkHmHrHsHyH+I,I.I2I4I6I7I8I:I<I@IDIFIHIIIJILINIOIQIRISITIUIXIZI[I\I^IbIcIdI
fIjIlImInIpIqIvIxIzI+J.J1J6J7J9J;J=J?JCJEJGJIJKJNJOJPJRJSJUJYJ[J]JaJdJhJlJmJsJuJwJ.K4K7K;K@KGKLKNKRK
TKXKZK\K^KdKjKlKnKpKvK+L.L/L2L3L6L7L9L=L?LALELILMLOLPLQLRLSLULWLYL[L\L_LeLgLkLmLnLoLsLuLwLyL8MHMJMLM
RMTMVMZM^MlMvM+N-N.N/N1N5N7N;N=N?NCNENINKNONQNRNSNUN[N]NeNgNmNoNrNsNwNyN.O0O1O2O4O6O7O8O9O:O<O@OAOBO
DOFOHOIOJOLONOOOPOQOROSOTOUOVOXOZO[O\O^ObOdOjOlOmOnOpOrOvOzO+P/P5P7P;P=P?PGPIPMPOPQPRPSPUPYP[PdPiPkP
mPpPqPuP-Q.Q4Q6Q7Q8Q9Q:Q=Q@QBQDQFQHQIQJQLQMQNQOQQQRQSQTQUQVQXQYQZQ[Q\Q^Q`QfQhQjQlQmQnQpQsQuQvQzQ+R,R
-R.R/R1R3R4R5R6R7R8R:R;R=R?R@RARCRERFRGRHRIRJRKRLRNRORPRQRRRSRTRURVRWRXRZR[R\R]R^R_RaRcRdRgRhRiRjRlR
mRnRoRpRsRuRvRwRyR*S+S,S-S/S0S1S4S6S7S9S:S<S=S>S?S@SASBSCSFSISJSKSLSMSNSOSPSQSRSSSTSUSVSXSZS[S^SbSdS
eSfSgShSjSmSqStSvSwSxSyS-T.T/T1T3T7T9T=TDTITKTMTOTQTRTSTTTUTWTYTZT[TbTgTiTkTmToTsTyT+U,U.U2U4U6U7U8U
:U@UFUHUIUJULUNUOUPUQURUSUTUUUVUXUZU[U\U^UaUdUgUjUlUmUnUoUpUvU-V0V7V;V<V@VAVCVIVKVLVOVRVSVTVUVYV[V]V
_VaVhVkVmVnVoVqVsV.W6W8W:W@WHWNWRWSWTWVWXWZW\W^WaWnWvW+X-X/X1X5X7X=X>XAXCXIXLXOXRXSXUX[X\X_XcXhXkXmX
sXwXyX4Y8Y:YEYFYJYRYSYTYWYdYjYnYvY4Z5Z7Z8Z;Z=ZAZCZEZGZIZKZMZOZQZRZSZUZVZWZYZ[ZcZdZgZiZkZlZmZnZoZqZsZ
uZyZ.[0[2[4[7[8[:[H[I[J[L[N[O[Q[R[S[U[X[Z[[[\[^[e[g[h[j[m[n[p[q[t[v[w[x[,\1\7\<\A\B\C\E\I\K\M\O\Q\R\
S\T\V\W\[\]\`\b\d\h\l\n\o\p\r\u\w\z\8]:]@]F]P]R]V]X]^]d]j]o]w]+^-^3^7^=^?^A^C^E^F^I^J^K^O^Q^R^S^U^W^
[^_^b^c^h^m^s^u^v^y^4_8_9_F_H_L_N_R_T_V_Z_[_^_e_l_o_q_w_*`,`0`2`<`>`B`D`I`N`O`Q`S`U`[```b`f`h`m`r`t`
x`z`.a4a6a8a:a@aFaHaLaNaPaRaSaTaUaZa\a^adagalanapava*b,b0b2b7b<b>bBbDbObQbUb[b`bbbfbhbmbrbtbxbzb6c:c
FcHcOcRcVcXcZc^clcpc+d1d5d7d;dAdCdEdFdIdKdOdQdRdSdUdVd[d\d]d_dadcdedgdidkdmdodwd4e8e:e@eFeHeLeMeNeRe
UeVeXe\e_edejeqeue*f,f0f2f7f<f>fBfDfFfIfOfQfUf[f^f`fbfffhfmfrftfxfzf.g/g4g6g8g@gFgHgJgLgNgPgRgVgXgZg
dgngpgvg*h,h0h2h7h<h>hBhDhIhOhQhSh`hbhfhhhmhrhthxhzh.i4i8i9i:i@iFiJiLiRiTiVi^i_idijilinipivi+j-j/j1j
3j7j9j;j=j?jAjCjEjIjNjOjQjRjSjUjYj[jcjejkjmjojsjujwjyj.k4k6k:k@kHkJkLkNkPkRkTk\k^kdklknkyk+l-l/l3l7l
9lAlElMlOlQlRlSlTlUlWlXlYl[lclelklllmlolslyl*m.m0m2m3m4m6m7m8m:m=m@mCmDmFmHmImJmLmNmOmPmQmRmSmTmUmVm
XmZm[m\m^mamdmfmjmkmlmmmnmpmqmrmtmvmxmzm+n-n3n7n:n<nAnCnInKnLnOnPnRnSnUn[n]nbncngnhnknlnmnunwnyn.o8o
:o@oFoJoNoPoRoSoVoZo[odojonopovo-p/p1p3p5p7p9p;p<p=p?pApEpGpIpKpMpOpQpRpSpUpYp[p\p_papcpipkpmpqpspwp
.q7q@qHqJqLqNqRqTqXqdqjqlqmqnq*r,r0r2r7r<r>rBrDrIrOrQrSrUr`rbrfrhrmrrrtrxrzr.s1s4s6s8s:s;sJsLsOsRsTs
VsXsZsdsisksnsps,t0t2t3t:t>tBtDtItOtStUt[t`tbtfthtmtrtttxtzt:u@uFuHuNuQuRuTuVuXu[u\u]u^udu/v1v3v5v7v
9vAvCvGvIvOvQvRvSvUv[v_vavcvdvevgvkvmvov.w4w8w;w=w@wHwJwMwPwRwSwTwWwYwewiwmwnwpwswuwww*x,x0x2x<x>xBx
DxOxQxSxUx`xbxfxhxmxrxtxxxzx.y6y:y=y@yFyNyRyVyXy\y^yiyny*z,z0z2z<z>zBzDzOzQzSz`zbzfzhzmzrztzxzzz
)";

inline constexpr std::string_view kIq2Xxs = R"(
**,*.*0*2*4*6*<*>*B*D*F*H*N*T*X*Z*`*b*h*t*++-+3+7+E+c+o+*,,,>,b,+---3-=-?-E-G-K-W-a-c-i-u-*.,.0.<.J.
^.`.j.1/3/E/c/u/*0.00060B0F0H0N0P0f0-1E1,262+3-333=3E3W3c3i3m3*404<4N4V4`4?5I5*606<6@6L6`697Y7*888+9
-939E9a9*:.:r:O;*<,<2<H<X<`<b<C=K=*>,>+?-?3?E?S?*@F@Z@iA0B<BlBHD+E-E3E9E=E?EEEKESEWEaEcEiE*F<FXF`FdF
+G3GKGSG]G*H0H<H`HpH5I?I*J+K-K3KEKIK*LTLXLbLIMiM*N0N4N:N<N`NfN-OGOuOjPiQkQ2R+SQS*T4T:TZTEU0V-W3WEW]W
*XRX9YWY*Z.Z3[5[c[G]*`,`2`F`b`-a9aEa4b+c-c3c7cEcWc*dJdld1eEeWe,f-g4h-i3i?iEisi8j`jIk*l>lHlOmao<p,rNr
dr1s*t9uNx-y
)";

inline constexpr std::string_view kIq2Xs = R"(
**,*.*0*2*4*6*8*:*<*>*@*B*F*H*J*L*N*P*R*T*X*Z*`*b*d*f*j*l*p*r*++-+/+1+3+5+7+9+;+=+?+E+G+I+K+O+Q+W+]+
a+c+i+*,,,.,0,4,6,<,F,H,N,R,`,h,+---/-1-3-5-7-9-=-?-E-G-I-K-O-Q-S-W-a-c-i-*.,...0.4.6.<.F.H.N.X.`.+/
-/3/A/E/G/c/*0,0.000204060<0@0F0H0N0T0`0r0z0+1-131E1a1g1*2<2B2n2r2+3-3/31333537393=3?3E3G3I3K3O3Q3W3
_3a3c3i3*4,4.4044464<4F4H4N4`4l4n4+5-5/535E5W5*6,6.6064666<6F6H6L6N6Z6`6+7-737E7*868L8+9-93959E9Q9e9
*:.:\:O;y;*<,<.<0<2<4<6<<<F<H<N<`<r<+=-=3=E=K=[=*>>>`>x>+?-?3?C?E?*@F@P@p@+A;AwA*B0B2B<BRBfBtB]CiC0D
<DbDfDhD+E-E/E1E3E5E7E9E=E?EEEGEIEKEMEOEQEWE[EaEcEiE*F,F.F0F4F6F<FFFHFNF`FdFtF+G-G3G5GCGEG*H,H.H0H4H
6H:H<HFHHHNH`HlH+I-I3I?IEIqI*J2JHJNJ+K-K3KEKIKQKYK*L4LHLNL^L-M*N,N.N0N4N6N<NBNFNHNNN`N+O-O3O7OEOGO*P
HPzP+Q-Q3Q=QEQWQaQsQ*R0R`RfR=S]SsS*T6TFTNTpT;UEUGUdV+W-W3WEWQWYWeWyW*X?YMYkY*Z8Z3[E[I[u[+]_]@^/_Q_Y_
*`,`.`0`4`6`<`D`F`H`N```b`x`z`+a-a/a3aEaOaUa*b<b`bbbrbxb+c-c3c5c7cEcWcgc*dHdvd9e_e*f0f@fVf`fbfxf/g>h
`hfhnhxh+i-i3iEiSici*j>jZjSkgk*l.lHlNlTlCmimkmFnOowoLp7qWq*r,r0r2r<rDrrrOsUsws*t,t0tDt`trtEumu[wow2x
<x>xBxrxxx-ycyeyBzDzjzzz
)";

inline constexpr std::string_view kIq2S = R"(
**,*.*0*2*4*6*8*:*<*>*@*B*F*H*J*L*N*P*R*T*X*Z*\*^*`*b*d*f*j*l*r*v*z*++-+/+1+3+5+7+9+=+?+E+G+I+K+O+Q+
S+U+W+[+]+a+c+i+k+m+s+u+*,,,.,0,4,6,<,D,F,H,J,L,N,R,`,d,h,l,t,+---/-1-3-5-7-9-=-?-A-C-E-G-I-K-M-O-Q-
S-U-W-Y-[-a-c-e-g-i-m-o-s-u-*.,...0.2.4.6.8.:.<.@.B.F.H.J.L.N.P.R.T.X.Z.`.b.d.f.j.l.r.+/-///1/3/7/E/
I/K/O/Q/W/a/c/i/*0,0.000406080:0<0@0D0F0H0J0L0N0P0R0T0X0Z0`0d0l0z0+1-131517191=1E1I1K1O1Q1W1a1i1*242
62>2B2D2N2p2+3-3/31333537393=3?3A3E3G3I3K3O3Q3S3U3W3Y3[3]3a3c3e3i3m3o3s3u3*4,4.40424446484:4<4>4@4B4
F4H4J4L4N4P4R4T4X4Z4`4b4d4f4j4l4+5-5153575=5?5E5I5O5Q5a5c5i5*6,6.606466686:6<6@6B6F6H6J6L6N6P6R6T6X6
Z6`6b6d6f6j6l6r6+7-7/71737577797=7?7E7G7I7K7O7Q7W7a7c7i7*8.8084868<8F8H8N8`8z8+9-9/919397999=9E9G9I9
K9O9Q9W9a9c9*:,:.:0:4:6:<:F:H:N:^:t:-;3;E;S;*<,<.<0<4<6<8<:<<<@<D<F<H<N<P<R<Z<`<h<l<z<+=-=3=5=7===E=
G=I=O=Q=W=a=c=i=*>2>>>B>D>H>N>f>h>x>+?-?/?1?3?7?9?=???E?G?I?K?O?Q?W?a?c?i?*@.@0@4@6@<@F@H@N@\@`@+A-A
3AEAUA*B.B4B6BFBHBNBhBzB+C-C3CmC2D>DZDfDhD+E-E/E1E3E5E7E9E;E=E?EAEEEGEIEKEMEOEQESEUEWEYE[EaEcEiEmEoE
sEuE*F,F.F0F4F6F8F:F<F>F@FFFHFJFLFNFPFRFTFXFZF`FbFdFfFjFlFrF+G-G3G5G7G9G?GEGIGKGOGQGWGaGcG*H,H.H0H2H
4H6H8H:H<H>H@HBHFHHHJHLHNHPHRHTHXHZH`HbHdHfHjHlHrH+I-I/I1I3I5I7I9I=I?IEIGIIIKIOIQIWI_IaIcIiI*J,J.J0J
4J6J<JFJHJNJ`JvJ+K-K1K3K5K7K9K=K?KEKGKIKKKOKQKWKcKiK*L,L.L0L4L6L<LFLHLNL`LnL+M-M3MEM*N,N.N0N4N6N8N:N
<N>N@NBNFNHNJNLNNNPNRNTNXNZN`NbNdNfNjNlN+O-O/O1O3O5O7O9O=O?OEOGOIOKOOOQOWOaOcOiO*P.P0P4P6P<PFPHPNP^P
`P+Q-Q/Q1Q3Q5Q7Q9Q=Q?QEQGQIQKQOQQQWQaQcQiQ*R,R.R0R4R6R<RFRHRNR`R+S-S3SASES*T,T.T0T4T6T<TFTHTNTVT`T+U
-U3UEU*V:VdVxV+W-W/W3W5W7W9W=W?WEWIWKWOWQWWWcWiW*X,X.X0X4X6X<XFXHXNX`XpX-Y3YEYSYsY*Z.Z0Z4Z6Z<ZFZHZNZ
`Z+[-[3[E[M[][k[*\l\+]-]3][]o]*^D^G_s_*`,`.`0`4`6`:`<`@`F`H`N`P`R`T`X```d`j`l`+a-a1a3a5a7a9a=a?aEaGa
IaKaOaQaaacaiaya*b.b2b4b6bFbHbNb+c-c/c1c3c5c7c9c=cEcGcIcKcOcQcWcacccic*d,d.d0d4d6d<dFdHdNd`dhd+e-e3e
CeEe*f.f4f6fFfHfNftf+g-gEg[g>hThVhbhth+i-i1i3i5i7i9i?iEiGiIiKiOiQiWiaiciii*j.j4j6jFjHjNjVj+k-k3kEkwk
*l,l.l0l4l6l<lFlHlNl`lnl+m-m3mEmomsm*nJnZn+o-o3oAoEoyo*pLpPpiq*r.r2r6r>rDrFrHrNrtrzrEs[s,t2t>tBtDtbt
fthtxt+u-u3uEuguuu*v:vOw2xBxtxQyey0z2z<z>zBzfzzz
)";

inline constexpr std::string_view kIq3Xxs = R"(
**,*.*3*5*9*:*<*C*L*e*g*++-+2+4+;+?+B+D+K+V+b+*,,,.,3,:,<,C,E,I,S,Y,g,+-1-2-4-?-b-5.I.N.Y.e.g.+/1/D/
T/G0^0216181M1[1+2-22242;2=2B2D2F2Q2R2*3,333:3<3+4-42444;4B4d4*5,5:5C5P5`5+6/6R6:7>7P7c7/8<9J9*:,:3:
5:::<:@:C:L:+;-;/;2;4;;;B;];a;b;*<,<3<9<:<<<I<J<W<+=2=6=b=f=G>U>-?A?K?f?+A-A8AOA+B2B4B;B=BRB_BdB*C,C
:CCCNCPC+D-D2D?DTDdD3EEEBFQFdF*G0G<GWG6HHH]HEIZI.J9JGJIJUJYJfK:LILJLZL`L1MOM.NSN^N?OMObO/Q2Q4QBQ4RKR
bR*S0S@SWS6TDTdT,UUU2V=VAVdV,WCWRX>YLY>ZNZPZ^Z;[[[9\^\B]H]N^/_T_E`-a;a-b/b1b2bDbTb@cJc4dOdTd*e7eEeZe
;fKf*g,g>gBh
)";

inline constexpr std::string_view kIq3S = R"(
**+*,*/*1*2*3*4*6*8*:*;*?*E*J*L*O*Q*S*U*Z*\*c*f*i**+++,+.+2+3+7+:+=+A+C+G+N+[+_+d+*,+,/,1,2,5,8,;,?,
B,F,L,O,Q,S,U,b,e,--3-7-:-<-C-E-H-N-R-T-a-c-g-*.5.9.;.>.D.J.M.S.b.,/./:/</@/E/K/O/Q/`/e/003050C0T0c0
*1,1.1:1<1@1E1R1V1*2+2,2.22232527292:2<2C2F2H2V2X2[2d2*3+3-3032363;3B3E3K3R3T3b3h3*4447494:4>4D4J4M4
W4Z4d4+5.5152555;5A5B5F5K5\5b5-6/64666C6E6L6P6R6V6+72757;7B7D7S7:8>8A8N8P8+9-92949;9G9K9\9b9*:+:-:/:
1:2:4:6:8:;:=:A:B:D:K:M:O:R:T:a:b:e:g:*;,;2;5;9;<;?;C;F;L;S;+<.<1<;<=<B<I<K<U<Y<c<f<*=,=/=3=<=>=C=E=
L=R=`=+>1>:>=>D>G>K>d>g>.?3?<?I?J?U?b?*@,@1@;@W@[@/A3A@ABAMARA,B3B5B7B9B<BCBEBGBLBNBQBSB]BcB+C-C/C6C
;C=CJCZCdChC*D4D:DDDFDRD+E2E6E;E=EAEBEKEMEQEWEeE-F3F8F<FCFTFZF^F+G2G4G?GDGNGXGeG8HKH+I-I:I<IGI*J.J4J
:J>JAJDJKJRJbJ,K1K3K5K<KBKGKMKSKWK+L-L2L7L;LELJLYL\LbL.M3M5M:M<MCMGM*N,N>NINJNcN/O1O;O\O5PFPZP2Q7QBQ
MQSQ,R2R6R<RJRNRQRTR`RfR+S-S/S4S;SDSdS*T3T=TBTHTUT,U1U2UAUNUSU_UeU+V.V:VDVPV4W@WSWUWLX,Y.Y<Y3Z5Z7ZCZ
EZZZ*[:[A[^[4\F\L\W\\\b\*]6];]J]?^M^\^*_-_F_Z_/`J`3a5a*b.b1b:b<bHbJbVb\b,c3c>cMcOc+d.d2d8d;dBdSd,eDe
GeUe+f/f5f:fRf<gLg,hCh*i
)";

}  // namespace headrace::quant::lattice_tables
